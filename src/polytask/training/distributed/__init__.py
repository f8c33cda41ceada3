"""Chooses devices, and places the ranks of a run on them."""
