name: domain_adaptation
distance: mmd  # or cmd, adversarial
gamma: null  # null: 3 for mmd, 1 for cmd, 0.15 for adversarial; 0 trains on the source alone
epochs: 50  # with the distance, after those without
rows: 128  # of each domain, per step
