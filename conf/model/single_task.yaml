name: single_task
hidden: [64, 32]
dropout: 0.0
tower: [32]
