"""A trained model: schema, fitted transforms and a module."""

from polytask.predictor.predictor import Predictor, load

__all__ = ["Predictor", "load"]
