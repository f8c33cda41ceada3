name: shared_bottom
hidden: [128, 64]
dropout: 0.0
tower: [32]
