name: modo
gamma: 0.001  # the learning rate of the tasks' weights
rho: 0.1  # pulls the weights towards equal ones
