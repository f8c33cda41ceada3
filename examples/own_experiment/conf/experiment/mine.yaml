# @package _global_
# Chosen with experiment=mine. Its defaults list picks options: polytask's own, and those in this folder.
defaults:
  - override /data: synthetic
  - override /model: narrow_mmoe
  - override /optimizer: rmsprop
  - override /scheduler: cosine
  - override /callbacks: early_stopping
  - override /logger: csv

width: 16  # a key of our own, which model/narrow_mmoe.yaml refers to

data:
  rows: 2000
trainer:
  max_epochs: 5
