"""Scores predictions, and chooses among scores."""
