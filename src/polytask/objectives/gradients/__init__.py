"""Holds the ways to combine the tasks' gradients on the shared parameters (`gradients=`).

A method maps a Jacobian [tasks, parameters] to one gradient. `sum` needs no Jacobian, and is None.
"""

from polytask.objectives.gradients.base import GRADIENTS, GradientMethod, GradientOptions

__all__ = ["GRADIENTS", "GradientMethod", "GradientOptions"]
