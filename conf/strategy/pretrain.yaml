name: pretrain
epochs: null  # of the autoencoder; null: 2 million rows, in 5 to 40 epochs
noise: 0.3  # the share of cells that are swapped
lr_scale: 1.0  # of the learning rate, on the labels
