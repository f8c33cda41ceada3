name: extra_trees
trees: 200
min_leaf: 2  # rows
feature_fraction: 0.5  # of the columns, per split
seconds: null  # stop adding trees after this long
