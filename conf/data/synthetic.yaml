# The MMoE paper's generator: regression tasks y1, y2, ... of 100 normal inputs.
name: synthetic
correlation: 0.5  # the cosine between any two tasks' weights, from -1/(task_count - 1) to 1
rows: 10000  # of all three splits together
task_count: 2
sine_scale: 1.0  # standard deviation of the sines' frequencies and phases; 0.1 is nearly linear
seed: 0  # draws the weights and the rows
