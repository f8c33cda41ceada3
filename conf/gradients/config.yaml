name: config
