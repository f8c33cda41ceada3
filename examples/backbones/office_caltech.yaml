data:
  _target_: examples.backbones.office_caltech.loaders
  path: ${oc.env:POLYTASK_DATA}/suite/office_caltech.parquet
  batch_size: 16
  tasks:
    - {name: amazon, kind: multiclass, classes: 10, head: linear}
    - {name: caltech, kind: multiclass, classes: 10, head: linear}
    - {name: dslr, kind: multiclass, classes: 10, head: linear}
    - {name: webcam, kind: multiclass, classes: 10, head: linear}
backbone:
  _target_: examples.backbones.office_caltech.ResNet
monitor: accuracy
optimizer: {lr: 0.003, backbone_lr: 0.0001}
trainer: {max_epochs: 4}
