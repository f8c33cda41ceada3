name: dwa
temperature: 2.0
