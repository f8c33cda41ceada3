name: nash
max_norm: 1.0
