"""What `model=` names: a learner, which makes a Predictor from data. These names are what a new one is built from."""

from polytask.learners.base import Learner
from polytask.learners.registry import LEARNERS
from polytask.learners.solved.base import Problem, Solved
from polytask.learners.solved.matrix import design_for, matrix_of
from polytask.trained.modules import MODULES

__all__ = ["LEARNERS", "MODULES", "Learner", "Problem", "Solved", "design_for", "matrix_of"]
