name: shared_ridge
lam: null  # null: by cross-validation
task_lam: null  # {task: lam}; a small one lets that task go its own way
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
