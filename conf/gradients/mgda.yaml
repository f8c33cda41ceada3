name: mgda
max_iters: 100
