name: root_lightgbm
rounds: 2000  # at most; 100 for a task without validation rows
patience: 50
lr: 0.05
leaves: 31
min_leaf: 20  # rows, or a tenth of them if that is fewer
feature_fraction: 0.7  # of the columns, per tree; null: 2.5 over the root of their number, from 0.1 to 0.7
row_fraction: 1.0  # of the rows, per tree
l2: 0.0  # penalty on a leaf's value
bins: 255  # per column
seconds: null  # stop adding trees after this long, which the tasks share
