name: esmm
hidden: [64, 32]
dropout: 0.0
tower: []
entire_space: true
