name: finetune
first: joint  # or alternating, with the next two settings
sampling: uniform
temperature: 2.0
scope: private  # what a task's own stage trains: head, private or all
lr_scale: 0.3  # of the learning rate in those stages
