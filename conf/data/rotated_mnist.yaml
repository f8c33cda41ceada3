# Upright digits train and validate. The unlabelled target rows and the test rows are turned.
name: rotated_mnist
degrees: 30.0
train_rows: 10000  # of the source, validation rows included, and of the target; at most 30000
image: [28, 28]
tasks:
  - {name: digit, kind: multiclass}
split: {val: 0.1}
