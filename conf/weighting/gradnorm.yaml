name: gradnorm
alpha: 1.5  # how much more a task that learns slowly is pulled
