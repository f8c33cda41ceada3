# @package _global_
# The MMoE paper's census study. Group 2 is data=census_education.
defaults:
  - override /data: census_mmoe
  - override /model: mmoe
  - override /optimizer: adam

encoder: {embedding: 4, bins: 0, smooth: false}
model: {experts: 8, hidden: [16], tower: [8]}
