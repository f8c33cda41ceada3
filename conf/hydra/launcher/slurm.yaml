# A SLURM job for each run of a sweep, with a task per device. The other keys are submitit's.
defaults: [submitit_slurm, _self_]
name: polytask
partition: null
nodes: ${oc.select:trainer.num_nodes,1}
tasks_per_node: ${slurm_tasks:${trainer.devices},${trainer.accelerator},${.partition}}
gpus_per_node: ${slurm_gpus:${trainer.devices},${trainer.accelerator},${.partition}}
timeout_min: 60
signal_delay_s: 120  # before the time limit, to write a checkpoint in
max_num_timeout: 20  # times that a job which runs out of time is requeued
