name: glm
lam: null  # the penalty; null: chosen for each task on the validation rows
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
