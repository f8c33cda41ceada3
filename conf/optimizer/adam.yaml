name: adam
lr: 0.002
weight_decay: 0.0
betas: [0.9, 0.999]
