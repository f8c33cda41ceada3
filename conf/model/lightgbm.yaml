name: lightgbm
rounds: 2000  # at most; 100 for a task without validation rows
patience: 50
lr: 0.05
leaves: 31
feature_fraction: 0.7  # of the columns, per tree
seconds: null  # stop adding trees after this long, which the tasks share
