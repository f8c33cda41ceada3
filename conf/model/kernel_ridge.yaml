name: kernel_ridge
points: 5000  # of more training rows, a sample is fitted
scale: true  # standardise numbers and labels
levels: 100  # values of a category that get a column
