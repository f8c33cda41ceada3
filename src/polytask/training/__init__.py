"""Trains networks with Lightning. `module.py` has the training step, and `fitter.py` runs it for each stage."""
