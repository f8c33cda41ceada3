# Keeps the checkpoint of the best epoch, under stages/<name>/checkpoints/.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: val/score
  mode: max
