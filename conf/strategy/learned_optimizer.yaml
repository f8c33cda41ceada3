name: learned_optimizer
shots: 20  # rows that a task trains on
steps: 100
unroll: 20  # steps that a gradient reaches back
hidden: 12  # of the LSTM
start: random  # or joint: the weights that a task starts from
tasks: 4  # per step
epochs: 15  # at most, of 10 steps each
held_out: 0.15  # the share of tasks that validate, and of those that test
