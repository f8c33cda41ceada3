name: cosine
warmup: 0  # steps over which the rate rises, or below 1 a share of all steps
final: 0.0  # the share of optimizer.lr that is left at trainer.max_epochs
