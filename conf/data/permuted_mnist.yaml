# MNIST's digits, with the pixels in another order for each task. The test rows are MNIST's own.
name: permuted_mnist
task_count: 5
train_rows: 20000  # per task, validation rows included; at most 60000
task_column: task
tasks:
  - {name: digit, kind: multiclass}
split: {val: 0.1}
