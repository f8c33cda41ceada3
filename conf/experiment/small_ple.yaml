# @package _global_
# The shape that benchmarks/speed.py times.
defaults:
  - override /data: census
  - override /model: ple

data: {batch_size: 1024}
encoder: {embedding: 4, bins: 0, smooth: false}  # a number enters as one input, as it does in DeepCTR-Torch
model: {levels: 2, own_experts: 1, shared_experts: 1, hidden: [16], tower: [8]}
