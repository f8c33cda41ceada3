name: conv  # for data.image
channels: [16, 32, 32]  # per layer; each halves the image
