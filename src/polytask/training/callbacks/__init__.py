"""Adds to a Trainer, as ordinary callbacks, what polytask's own runs need."""
