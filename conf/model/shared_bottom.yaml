name: shared_bottom
hidden: [96, 32]
dropout: 0.0
tower: [32]
