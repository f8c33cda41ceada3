# A sweep's jobs side by side on this machine. They share its cores, and take its GPUs in turn.
defaults: [joblib, _self_]
n_jobs: -1  # at once; -1 is one per core
batch_size: 1
