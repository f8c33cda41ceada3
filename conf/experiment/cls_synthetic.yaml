# @package _global_
# The CLS paper's synthetic study on a million rows, for 5 epochs where it has 300.
defaults:
  - override /data: synthetic
  - override /model: cls
  - override /optimizer: adam

data: {rows: 1000000, correlation: 0.6, sine_scale: 0.1}
encoder: {smooth: false}
model: {hidden: [16, 16, 16], tower: [8]}
optimizer: {lr: 0.001}
trainer: {max_epochs: 5}
