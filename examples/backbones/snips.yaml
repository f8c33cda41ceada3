data:
  _target_: examples.backbones.snips.loaders
  path: ${oc.env:POLYTASK_DATA}/suite/snips.parquet
  model: ${backbone.model}
  batch_size: 32
  tasks:
    - {name: intent, kind: multiclass, classes: 7, input: pooled, head: linear}
    - name: slots
      kind: multiclass
      classes: 79
      input: tokens
      head: linear
      metrics: {slot_f1: {_target_: examples.backbones.snips.SlotF1}}
backbone:
  _target_: examples.backbones.snips.Encoder
  model: sentence-transformers/all-MiniLM-L6-v2
optimizer: {lr: 0.002, backbone_lr: 0.0002}
scheduler: {name: cosine, warmup: 0.05}
trainer: {max_epochs: 3}
