name: domain_adaptation
distance: mmd  # or cmd, adversarial
gamma: 1.0  # 0 trains on the source alone
epochs: 10  # with the distance, after those without
rows: 128  # of each domain, per step
