# @package _global_
# The CLS paper's census study.
defaults:
  - override /data: census
  - override /model: cls
  - override /optimizer: adam

encoder: {embedding: 4, bins: 0, smooth: false}
model: {hidden: [32, 32, 32], tower: [8]}
optimizer: {lr: 0.001}
trainer: {max_epochs: 40}
