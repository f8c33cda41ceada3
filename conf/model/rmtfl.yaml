name: rmtfl
l1: null  # null: by cross-validation
l2: null
max_iter: 20000
tol: 1.0e-7
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
