name: co_training
views: []  # two lists of columns; one implies the rest; none halves them at random
rounds: 3
growth: 3.0
