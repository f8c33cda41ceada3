name: ple
levels: 2
own_experts: 1  # per task and level
shared_experts: 2
hidden: [32]  # the layers of an expert
expert: mlp
gate: softmax
dropout: 0.0
gate_dropout: 0.0
tower: [32]
