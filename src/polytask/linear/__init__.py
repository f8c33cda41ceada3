"""Offers linear multi-task models as scikit-learn estimators. They need no PyTorch.

    model = SharedRidge().fit(X, y, task)      # the penalty is chosen by cross-validation
    model.predict(X_new, task_new), model.coef_

W is [T, d], a row per task, and S(W) = sum_t |X_t w_t + b_t - y_t|^2 / n_t. Columns are used as given: scale them first.
"""

from polytask.linear.base import LinearModel
from polytask.linear.decomposed import RMTFL, Dirty, RobustLowRank
from polytask.linear.lspc import LSPC
from polytask.linear.mjlgp import MJLGP
from polytask.linear.nuclear import MTFL, MTRL
from polytask.linear.ridge import Pooled, Ridge, SharedRidge
from polytask.linear.t_process import TProcess

__all__ = [
    "LSPC",
    "MJLGP",
    "MTFL",
    "MTRL",
    "RMTFL",
    "Dirty",
    "LinearModel",
    "Pooled",
    "Ridge",
    "RobustLowRank",
    "SharedRidge",
    "TProcess",
]
