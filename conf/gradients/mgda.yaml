name: mgda
max_iters: 100
wrt: parameters  # features: on the backbone's output, in one backward pass through it
