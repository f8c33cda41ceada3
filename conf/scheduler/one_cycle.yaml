name: one_cycle
warmup: 0.3  # steps over which the rate rises, or below 1 a share of all steps
