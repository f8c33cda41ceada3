name: famo
lr: 0.025
gamma: 0.001
