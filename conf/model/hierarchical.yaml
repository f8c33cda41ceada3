name: hierarchical
hidden: [64, 32]
depths: null  # {task: layer, from 1}, the others at the top; null: spread in task order, the first lowest
dropout: 0.0
tower: [32]
