name: moco
beta: 0.5  # step t moves the gradients' averages by beta / t^beta_decay
beta_decay: 0.5
gamma: 0.1  # and the tasks' weights by gamma / t^gamma_decay
gamma_decay: 0.5
rho: 0.0  # pulls the weights towards equal ones
