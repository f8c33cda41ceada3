name: mjlgp
l1: null  # null: by cross-validation
l2: null
eps: 1.0e-4
max_iter: 100
tol: 1.0e-4
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
