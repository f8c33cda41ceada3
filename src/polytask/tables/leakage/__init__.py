"""Finds held-out rows that share an id with training rows, and columns that give a label away."""
