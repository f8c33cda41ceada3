name: aitm
hidden: [64, 32]
dropout: 0.0
strength: 0.6  # of the penalty on a step being likelier than the one before
tower: []
entire_space: true
