name: stch
mu: 1.0  # the smaller, the more only the worst task counts
warmup: 1  # epochs on the sum of log losses; the last gives each loss its scale
