name: sluice
hidden: [16, 16]  # per subspace; a task's layer has two
orthogonality: 0.01  # penalty between the weights of the shared and the private subspace
dropout: 0.0
tower: [32]
