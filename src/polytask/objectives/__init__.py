"""Turns outputs and labels into one scalar, through losses, their weighting and gradient methods."""

from polytask.objectives.base import WEIGHTINGS, TaskLosses, Weighting
from polytask.objectives.gradients import GRADIENTS, GradientMethod

__all__ = ["GRADIENTS", "WEIGHTINGS", "GradientMethod", "TaskLosses", "Weighting"]
