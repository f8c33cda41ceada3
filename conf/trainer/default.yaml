# Lightning's own keys; others, such as gradient_clip_val, can be set too.
max_epochs: 200
accelerator: auto
devices: 1
precision: 32-true
log_every_n_steps: 50
