name: bagging
members: 5
feature_fraction: 1.0  # of the columns, for each member
combine: mean  # or weighted, vote
