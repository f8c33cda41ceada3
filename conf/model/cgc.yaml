name: cgc
own_experts: 1  # per task
shared_experts: 2
hidden: [32]  # the layers of an expert
expert: mlp
gate: softmax
dropout: 0.0
gate_dropout: 0.0
tower: [32]
routing: true  # with a task column of many values, a row runs only its own tasks' parts
