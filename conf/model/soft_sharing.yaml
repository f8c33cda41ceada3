name: soft_sharing
hidden: [64, 32]  # the layers of a task's trunk
penalty: l2  # or trace_norm
strength: 0.01
dropout: 0.0
tower: [32]
