# @package _global_
# The PLE paper's census study.
defaults:
  - override /data: census
  - override /model: ple
  - override /optimizer: adam

encoder: {embedding: 4, bins: 0, smooth: false}
model: {levels: 2, own_experts: 1, shared_experts: 1, hidden: [16], tower: [8]}
