name: adam
lr: null  # null: 0.00025 times the root of the batch size, at most 0.008
backbone_lr: null  # of a backbone that trains; null: lr for your own, encoder.text.lr or encoder.image.lr for a table's
weight_decay: 0.0
betas: [0.9, 0.999]
