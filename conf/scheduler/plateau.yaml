name: plateau
warmup: 0  # steps over which the rate rises, or below 1 a share of all steps
factor: 0.5  # on the rate, at each plateau
patience: 2  # validations without a better score that make a plateau
