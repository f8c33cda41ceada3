name: transfer
source: null  # a finished run of one network
mode: finetune  # or features: only the new heads train
lr_scale: 0.3  # of the learning rate, when fine-tuning
