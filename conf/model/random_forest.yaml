name: random_forest
trees: 100
min_leaf: 5  # rows
feature_fraction: 0.33  # of the columns, per split
