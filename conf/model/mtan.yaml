name: mtan
hidden: [64, 32]  # the shared layers, unless the backbone is given as stages
dropout: 0.0
tower: [32]
