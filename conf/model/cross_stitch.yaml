name: cross_stitch
hidden: [32, 32]  # the layers of a task's column
direction: both  # forward: a task reads only those listed before it; backward: only those after
mix: matrix  # attention: weights computed for each row
dropout: 0.0
tower: [32]
