name: sgd
lr: 0.05
backbone_lr: null  # of a backbone that trains; null: lr for your own, encoder.text.lr or encoder.image.lr for a table's
weight_decay: 0.0
momentum: 0.9
