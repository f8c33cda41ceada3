"""The neural learner: the only package that imports Lightning."""
