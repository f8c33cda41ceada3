name: sdmgrad
lam: 0.3  # pulls the result towards the mean gradient
steps: 20  # of the descent on the tasks' weights, within each training step
lr: 5.0  # of that descent
