"""Holds column roles, one file each. A role is a subclass of `Role` in the registry `ROLES`."""

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.columns.fitting import Column, FitOptions, TrainingValues
from polytask.columns.layers import InputLayer, LayerOptions
from polytask.core.features import Feature

__all__ = [
    "ROLES",
    "Column",
    "Feature",
    "FeatureEncoder",
    "FitOptions",
    "InputLayer",
    "LayerOptions",
    "Role",
    "Texts",
    "TrainingValues",
]

ROLES.names()  # imports the built-in roles, which add their inputs to INPUT_TYPES
