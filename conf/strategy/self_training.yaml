name: self_training
rounds: 3
growth: 3.0  # each round labels this many times the labelled rows more
