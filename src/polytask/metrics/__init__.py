"""Scoring predictions, and choosing among scores."""
