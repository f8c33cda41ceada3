# @package _global_
# One of the MJLGP paper's ten folds, in size. Also data=landmine and data=sarcos.
defaults:
  - override /data: school
  - override /model: mjlgp

data:
  split: {test: 0.1, val: 0}
