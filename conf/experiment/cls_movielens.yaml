# @package _global_
# The CLS paper's MovieLens study.
defaults:
  - override /data: movielens
  - override /model: cls
  - override /optimizer: adam

data: {batch_size: 256}
encoder: {bins: 0, smooth: false}
model: {hidden: [16, 16, 16], tower: [8]}
optimizer: {lr: 0.0001}
trainer: {max_epochs: 30}
