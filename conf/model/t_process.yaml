name: t_process
nu: 5.0  # lower tolerates outlier tasks more
prior: null  # tasks' worth of pull toward a round covariance; null: one per column
max_iter: 2000
tol: 1.0e-4
intercept: true
folds: 5  # of the cross-validation
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
