name: fixed
eta: null  # {task: weight}; the tasks not named have weight 1
