defaults:
  - _self_
  - data: census
  - encoder: tabular
  - model: ple
  - weighting: fixed
  - gradients: sum
  - strategy: joint
  - optimizer: adamw
  - scheduler: none
  - trainer: default
  - callbacks: none
  - logger: wandb
  - experiment: null
  - search: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0  # weights and shuffling; data.split.seed picks the rows
monitor: score  # picks the checkpoint: score, a metric (log_loss), <task>.<metric> or pooled.<metric>
patience: null  # validations without a better score before stopping; null suits it to the data's size
ema: 0.998  # decay of the moving average of the weights, which is what gets validated and saved; 0 for none
sparse_lr: 0.05  # of the row-wise Adagrad that updates a sparse encoder's embeddings
compile: false  # put the training step through torch.compile, which pays in long runs
folds: 0  # cross-validate over this many folds, and save the average of their models
refit: null  # train the final model again, on training and validation rows together; null does so for auto, and under a time split
calibrate: null  # correct probabilities and quantiles on held-out rows; null does so where those show the need
tune_thresholds: false  # cut binary tasks where validation F1 is best, not at 0.5
importance: false  # permutation importance of each column for each task, on the validation rows
init: null  # the folder of a trained model, to go on training it on new rows
combine: null  # powers by task, such as {click: 1, like: 2}: adds their product as the column rank_score
plugins: []  # modules that register your own components

hydra:
  job:
    name: train
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S}_${oc.select:data.name,loaders}_${model.name}_${token:}
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}_${token:}
    subdir: ${job_folder:}  # its number, or where these settings have run before
