"""These models fit W = P + Q: a part with structure that the tasks share, and a part for what departs from it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polytask.core.settings import Strength
from polytask.linear import proximal
from polytask.linear.base import IterativeModel, Penalties, Solution, penalty
from polytask.linear.grams import Grams


@dataclass(kw_only=True, eq=False)
class Decomposed(IterativeModel):
    """Fits both parts, and keeps them as `common_coef_` (P) and `own_coef_` (Q), both [T, d]."""

    maps: ClassVar[tuple[proximal.Prox, proximal.Prox]]
    l1: Strength | None = penalty()
    l2: Strength | None = penalty()

    def silencing(self, gradient: np.ndarray) -> tuple[float, float]:
        """Returns the strengths from which P and Q are zero, given the gradient of S at zero."""
        raise NotImplementedError

    def typical(self, grams: Grams) -> dict[str, float]:
        l1, l2 = self.silencing(grams.gradient(np.zeros_like(grams.xy)))
        return {"l1": l1 / 30 or 1.0, "l2": l2 / 3 or 1.0}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        terms = list(zip(self.maps, (penalties["l1"], penalties["l2"]), strict=True))
        parts, iterations, converged = proximal.fista(grams, terms, start, self.tolerance(rough), self.max_iter)
        learned = {"parts": parts, "common_coef": parts[0], "own_coef": parts[1]}
        if self.maps[1] is proximal.task_norms:
            learned |= {"outlier_score": (sizes := np.linalg.norm(parts[1], axis=1)), "outliers": sizes > 0}
        return Solution(parts.sum(0), learned, iterations, converged)


@dataclass(kw_only=True, eq=False)
class Dirty(Decomposed):
    """Fits the dirty model (Jalali et al. 2010): S(P + Q) + l1 sum_j max_t |P_tj| + l2 sum_tj |Q_tj|.

    Args:
        l1: The penalty that selects columns for all tasks.
        l2: The penalty on single coefficients beyond those.

    Example:
        ```python
        coefficients = Dirty(l1=0.1, l2=0.05).fit(X, y, task).coef_
        ```
    """

    name = "dirty"
    maps = (proximal.feature_maxima, proximal.entries)

    def silencing(self, gradient: np.ndarray) -> tuple[float, float]:
        return np.abs(gradient).sum(0).max(), np.abs(gradient).max()


@dataclass(kw_only=True, eq=False)
class RMTFL(Decomposed):
    """Minimises S(P + Q) + l1 sum_j |P_.j| + l2 sum_t |Q_t.|: robust feature learning (Gong, Ye and Zhang 2012).

    `outliers_` marks the tasks whose row of Q is not zero, and `outlier_score_` is that row's length.

    Args:
        l1: The penalty that selects columns for all tasks.
        l2: The penalty on a task's being an outlier.

    Example:
        ```python
        model = RMTFL().fit(X, y, task)
        outliers = model.tasks_[model.outliers_]
        ```
    """

    name = "rmtfl"
    maps = (proximal.feature_norms, proximal.task_norms)

    def silencing(self, gradient: np.ndarray) -> tuple[float, float]:
        return np.linalg.norm(gradient, axis=0).max(), np.linalg.norm(gradient, axis=1).max()


@dataclass(kw_only=True, eq=False)
class RobustLowRank(Decomposed):
    """Minimises S(P + Q) + l1 nuclear(P) + l2 sum_t |Q_t.| (Chen, Zhou and Ye 2011), with outliers as in `RMTFL`.

    Args:
        l1: The penalty on the rank of the shared part.
        l2: The penalty on a task's being an outlier.

    Example:
        ```python
        scores = RobustLowRank().fit(X, y, task).outlier_score_
        ```
    """

    name = "robust_low_rank"
    maps = (proximal.nuclear, proximal.task_norms)

    def silencing(self, gradient: np.ndarray) -> tuple[float, float]:
        return float(np.linalg.norm(gradient, 2)), np.linalg.norm(gradient, axis=1).max()
