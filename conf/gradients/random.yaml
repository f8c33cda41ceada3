name: random
wrt: parameters  # features: on the backbone's output, in one backward pass through it
