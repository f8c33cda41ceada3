name: wandb
project: null  # WANDB_PROJECT, or else polytask
entity: null
run_name: null  # the run folder's name
group: null
tags: []
mode: auto  # online if you are logged in, otherwise offline
log_model: false  # upload the final model as an artifact
