name: hard_sharing
tower: [128]
