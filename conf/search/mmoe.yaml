# @package _global_
# An Optuna search on the validation score: python train.py -m search=mmoe
defaults:
  - override /model: mmoe
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 30
    n_jobs: 1
    sampler: {seed: 0}
    params:
      optimizer.lr: tag(log, interval(0.0003, 0.02))
      optimizer.weight_decay: tag(log, interval(0.001, 1.0))
      model.hidden: choice(16, 32, 64, 128)
      model.dropout: choice(0.0, 0.1, 0.3)
      model.levels: range(1, 2)
      model.experts: choice(2, 4, 8)
