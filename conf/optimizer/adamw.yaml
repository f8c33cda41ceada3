name: adamw
lr: 0.002
weight_decay: 0.1
betas: [0.9, 0.999]
