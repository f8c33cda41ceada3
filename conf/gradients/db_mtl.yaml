name: db_mtl
beta: 0.9  # decay of the gradients' moving averages
wrt: parameters  # features: on the backbone's output, which needs beta: 0
