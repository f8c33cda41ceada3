"""Column roles, one file each. A role is a subclass of `Role` in the registry `ROLES`."""

from polytask.columns.base import ROLES, Column, FitOptions, InputLayer, LayerOptions, Role, TrainingValues
from polytask.columns.encoding import FeatureEncoder, Texts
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
