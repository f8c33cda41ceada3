"""Predicts, explains, saves, loads and exports with a model that was trained on a table."""

from polytask.predictor.predictor import Predictor, load

__all__ = ["Predictor", "load"]
