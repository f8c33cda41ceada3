name: lspc
lam: null  # null: by cross-validation
task_lam: null
centres: 100
width: 1.0  # times the median distance between centres
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
