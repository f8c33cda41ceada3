"""Starts runs through Hydra: one run, or a sweep under any of its launchers."""
