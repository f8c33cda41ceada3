name: fairgrad
alpha: 2.0
