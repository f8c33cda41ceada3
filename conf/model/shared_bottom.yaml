name: shared_bottom
hidden: null  # the layers; null suits them to the table
activation: null  # relu or silu; null: silu on a small table
dropout: null  # null: 0.15 on a small table, else 0
tower: [32]
routing: true  # with a task column of many values, a row runs only its own tasks' parts
