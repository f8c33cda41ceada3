# One process per device. data.batch_size stays the rows of a step over all of them.
defaults: [default, _self_]
strategy: ddp
devices: auto  # per node: every GPU, or two CPU ranks where there is none
num_nodes: 1
