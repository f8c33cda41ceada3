"""What our own runs need of a Trainer, as ordinary callbacks."""
