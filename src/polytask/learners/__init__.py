"""Learners: data in, Predictor out."""
