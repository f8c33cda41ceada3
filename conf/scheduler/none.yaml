name: none
warmup: 0  # steps over which the rate rises, or below 1 a share of all steps
