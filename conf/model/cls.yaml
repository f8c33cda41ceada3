name: cls
blocks: 1  # each has one shared expert and two levels of task experts
own_experts: 1  # sub-networks per task and level
shared_experts: 1  # sub-networks of the shared expert
hidden: [32, 32, 32]  # the Q layers of an expert; both levels read Q - 2 of the shared ones
expert: mlp
gate: softmax
dropout: 0.0
gate_dropout: 0.0
tower: [32]
