name: pooled
lam: null  # null: by cross-validation
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
