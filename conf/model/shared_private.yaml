name: shared_private
hidden: [32, 32]  # the layers of the shared trunk and of each private one
orthogonality: 0.0  # penalty between shared and private features; try 0.01
dropout: 0.0
tower: [32]
