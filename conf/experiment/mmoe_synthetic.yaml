# @package _global_
# The MMoE paper's synthetic study. Vary data.correlation.
defaults:
  - override /data: synthetic
  - override /model: mmoe
  - override /optimizer: adam

encoder: {smooth: false}
model: {experts: 8, hidden: [16], tower: [8], activation: relu, dropout: 0}
