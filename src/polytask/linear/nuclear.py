"""These models learn a covariance of trace 1. Eliminating it leaves a squared norm, and a convex problem in W alone."""

from dataclasses import dataclass

import numpy as np

from polytask.core.settings import Strength
from polytask.linear.base import IterativeModel, Penalties, Solution, penalty
from polytask.linear.grams import Grams
from polytask.linear.proximal import fista, half_feature_norms_squared, half_nuclear_squared

EPS = 1e-12


def root_over_trace(rows: np.ndarray) -> np.ndarray:
    """Divides (R R' + eps I)^(1/2) by its trace."""
    vectors, sizes, _ = np.linalg.svd(rows, full_matrices=False)
    root = (vectors * (np.sqrt(sizes**2 + EPS) - EPS**0.5)) @ vectors.T + EPS**0.5 * np.eye(len(rows))
    return np.asarray(root / root.trace())


def _typical(grams: Grams) -> float:
    """Finds the penalty whose pull matches the largest singular value of the noise in the gradient."""
    return float(grams.variance * (1 + np.sqrt(grams.width / grams.tasks)) / np.sqrt(grams.typical_rows) / 10)


@dataclass(kw_only=True, eq=False)
class MTFL(IterativeModel):
    """Learns shared features (Argyriou, Evgeniou and Pontil 2008) by S(W) + gamma sum_t w_t' D^-1 w_t, tr D = 1.

    That is S(W) + gamma nuclear(W)^2. With a `diagonal` D it is S(W) + gamma (sum_j |W_.j|)^2, which selects features.
    Also learns `feature_covariance_` (D).

    Args:
        gamma: The penalty.
        diagonal: Whether to select columns, in place of learning directions.

    Example:
        ```python
        importance = MTFL(diagonal=True).fit(X, y, task).feature_covariance_.diagonal()
        ```
    """

    name = "mtfl"
    gamma: Strength | None = penalty()
    diagonal: bool = False

    def typical(self, grams: Grams) -> dict[str, float]:
        return {"gamma": _typical(grams) / 2}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        prox = half_feature_norms_squared if self.diagonal else half_nuclear_squared
        parts, iterations, converged = fista(
            grams, [(prox, 2 * penalties["gamma"])], start, self.tolerance(rough), self.max_iter
        )
        features = np.diag(np.linalg.norm(parts[0], axis=0)) if self.diagonal else parts[0].T
        return Solution(
            parts[0], {"parts": parts, "feature_covariance": root_over_trace(features)}, iterations, converged
        )


@dataclass(kw_only=True, eq=False)
class MTRL(IterativeModel):
    """Learns task relations (Zhang and Yeung 2010) by S(W) + (l1 / 2) |W|^2 + (l2 / 2) tr(W' Om^-1 W), tr Om = 1.

    The last term is (l2 / 2) nuclear(W)^2. `task_covariance_` is Om.

    Args:
        l1: The penalty on the size of the coefficients.
        l2: The penalty that draws related tasks together.

    Example:
        ```python
        relations = MTRL().fit(X, y, task).task_covariance_
        ```
    """

    name = "mtrl"
    l1: Strength | None = penalty()
    l2: Strength | None = penalty()

    def typical(self, grams: Grams) -> dict[str, float]:
        return {"l2": _typical(grams), "l1": grams.variance / grams.typical_rows}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        terms = [(half_nuclear_squared, penalties["l2"])]
        parts, iterations, converged = fista(
            grams, terms, start, self.tolerance(rough), self.max_iter, ridge=penalties["l1"]
        )
        return Solution(parts[0], {"parts": parts}, iterations, converged)

    @property
    def task_covariance_(self) -> np.ndarray:
        return root_over_trace(self.coef_)
