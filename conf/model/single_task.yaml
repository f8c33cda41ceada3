name: single_task
hidden: [64, 64]
dropout: 0.0
tower: [32]
