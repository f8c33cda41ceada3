# A sine wave per task, with its own amplitude and phase. Of a task's 40 rows, 20 train.
name: sinusoid
task_count: 500
task_rows: 40
seed: 0
task_column: task
tasks:
  - {name: y, kind: regression}
split: {val: 0.1, test: 0.4}
