name: cagrad
c: 0.4
wrt: parameters  # features: on the backbone's output, in one backward pass through it
