name: gradvac
beta: 0.5  # how fast a pair's target follows its cosine
wrt: parameters  # features: on the backbone's output, in one backward pass through it
