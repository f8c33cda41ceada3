# Mine detection, with a task per field. A quarter of each field's rows test, and a tenth of the rest validate.
name: landmine
task_column: field
targets: [mine]
split: {test: 0.25, val: 0.075}
