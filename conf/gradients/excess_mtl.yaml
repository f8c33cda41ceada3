name: excess_mtl
lr: 0.01  # of the tasks' weights
warmup: 100  # steps with equal weights, which give each task's excess risk its scale
