name: mmoe
experts: 4
levels: 1
hidden: null  # the layers of an expert; null suits them to the table
expert: mlp
gate: softmax
activation: null  # relu or silu; null: silu on a small table
dropout: null  # null: 0.15 on a small table, else 0
gate_dropout: 0.0
tower: [32]
routing: true  # with a task column of many values, a row runs only its own tasks' parts
