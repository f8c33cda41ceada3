name: catboost
rounds: 2000  # at most; 100 for a task without validation rows
patience: 25
lr: 0.1
depth: 5
feature_fraction: null  # of the columns, per split; null: 2.5 over the root of their number, from 0.1 to 0.7
bins: 33  # per column
seconds: null  # stop adding trees after this long, which the tasks share
