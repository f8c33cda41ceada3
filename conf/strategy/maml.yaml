name: maml
shots: 10  # rows that a task adapts on
inner_steps: 1  # in training; 0 is joint training
rate: 0.05  # of those steps
first_order: false
adapt_steps: 10  # in use
tasks: 16  # per step
held_out: 0.15  # the share of tasks that validate, and of those that test
