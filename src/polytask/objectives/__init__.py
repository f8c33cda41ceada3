"""Turns outputs and labels into one scalar, through losses, their weighting and gradient methods."""

from polytask.objectives.base import WEIGHTINGS, TaskLosses, Weighting
from polytask.objectives.gradients import GRADIENTS

__all__ = ["GRADIENTS", "WEIGHTINGS", "TaskLosses", "Weighting"]
