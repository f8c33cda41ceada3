# @package _global_
# The MMoE paper's synthetic study. Vary data.correlation.
defaults:
  - override /data: synthetic
  - override /model: mmoe
  - override /optimizer: adam

model: {experts: 8, hidden: [16], tower: [8]}
