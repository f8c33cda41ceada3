name: snr
subnetworks: 4  # per layer
hidden: [32, 32]  # a sub-network's width in each layer
strength: 0.001  # L0 penalty per open switch
dropout: 0.0
tower: [32]
