data:
  _target_: examples.backbones.camvid.loaders
  path: ${oc.env:POLYTASK_DATA}/suite/camvid.parquet
  batch_size: 8
  tasks:
    - {name: classes, kind: multiclass, classes: 11, ignore: 11}
    - {name: edge, kind: regression}
backbone:
  _target_: examples.backbones.camvid.Pyramid
optimizer: {lr: 0.002, backbone_lr: 0.0005}
scheduler: {name: cosine, warmup: 0.05}
trainer: {max_epochs: 8}
