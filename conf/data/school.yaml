# Exam scores, with a task per school. A quarter of each school's pupils test, and a tenth of the rest validate.
name: school
task_column: school
tasks:
  - {name: score, kind: regression}
split: {test: 0.25, val: 0.075}
