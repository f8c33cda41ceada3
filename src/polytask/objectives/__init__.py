"""From outputs and labels to one scalar: losses and their weighting."""

from polytask.objectives.base import WEIGHTINGS, TaskLosses, Weighting

__all__ = ["WEIGHTINGS", "TaskLosses", "Weighting"]
