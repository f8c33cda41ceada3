name: fairgrad
alpha: 2.0
wrt: parameters  # features: on the backbone's output, in one backward pass through it
