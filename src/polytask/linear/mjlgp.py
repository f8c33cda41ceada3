"""Learns the relations of tasks and of features together."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from polytask.core.settings import Count, Positive, Strength
from polytask.linear.base import IterativeModel, Penalties, Solution, penalty
from polytask.linear.grams import Grams


class Spectrum(NamedTuple):
    """Holds a T x T matrix that is `values` on the orthonormal `vectors` [T, r], and `rest` on all else."""

    vectors: np.ndarray
    values: np.ndarray
    rest: float

    def times(self, matrix: np.ndarray) -> np.ndarray:
        return np.asarray(self.rest * matrix + (self.vectors * (self.values - self.rest)) @ (self.vectors.T @ matrix))

    def trace(self) -> float:
        return float(self.values.sum() + self.rest * (len(self.vectors) - len(self.values)))


@dataclass(kw_only=True, eq=False)
class MJLGP(IterativeModel):
    """Learns task and feature relations together (Liu, Hu and Wang 2023). We reconstructed this from the paper's text:

        S(W) + (l1 / 2) tr(W A^-1 W') + (l2 / 2) tr(A^-1 W' Om^-1 W) + (eps / 2)(tr A^-1 + l2 tr Om^-1)

    with tr A = tr Om = 1. From A = I / d and Om = I / T, each round minimises over W, Om and A in turn, so
    `objective_` never rises. The paper starts A at I / T, treats the two penalties apart in its A step, and stops
    after 30 rounds, which is short of convergence on School.
    Also learns `feature_covariance_` (A); `task_covariance_` is Om.

    Args:
        l1: The penalty through the features' covariance.
        l2: The penalty through both covariances.
        eps: Keeps both invertible.

    Example:
        ```python
        model = MJLGP(l1=0.01, l2=0.01, max_iter=500).fit(X, y, task)
        tasks, features = model.task_covariance_, model.feature_covariance_
        ```
    """

    name = "mjlgp"
    l1: Strength | None = penalty()
    l2: Positive | None = penalty()
    eps: Positive = 1e-4
    max_iter: Count = 100
    tol: Positive = 1e-4  # of the objective's fall in a round

    def typical(self, grams: Grams) -> dict[str, float]:
        l1 = grams.variance / grams.typical_rows
        return {"l2": l1 / np.sqrt(grams.tasks), "l1": l1 / 10}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        l1 = penalties["l1"]
        l2 = penalties["l2"]
        tasks, width = grams.xy.shape
        coef = start.coef if start else np.zeros((tasks, width))
        objective = [np.inf]
        half_a = np.eye(width) / np.sqrt(width)  # A = half_a half_a'
        half_inverse = np.eye(width) * np.sqrt(width)
        precision = Spectrum(np.zeros((tasks, 0)), np.zeros(0), tasks)
        mixing = Spectrum(precision.vectors, precision.values, l1 + l2 * tasks)  # M = l1 I + l2 Om^-1
        for _ in range(self.max_iter):
            coef = _best_coef(grams, mixing, half_a, half_inverse, coef, 1e-3 if rough else 1e-6)
            vectors, sizes, _ = np.linalg.svd(coef @ half_inverse, full_matrices=False)
            root = Spectrum(vectors, np.sqrt(sizes**2 + self.eps), self.eps**0.5)
            precision = Spectrum(vectors, root.trace() / root.values, root.trace() / root.rest)
            mixing = Spectrum(vectors, l1 + l2 * precision.values, l1 + l2 * precision.rest)
            squares, basis = np.linalg.eigh(coef.T @ mixing.times(coef))
            roots = np.sqrt(squares.clip(0) + self.eps)
            half_a = basis * np.sqrt(roots / roots.sum())
            half_inverse = basis / np.sqrt(roots / roots.sum())
            objective.append(grams.loss(coef) + roots.sum() ** 2 / 2 + self.eps * l2 * precision.trace() / 2)
            if converged := objective[-2] - objective[-1] <= self.tolerance(rough) * objective[-1]:
                break
        learned = {"feature_covariance": half_a @ half_a.T, "objective": np.array(objective[1:]), "task_root": root}
        return Solution(coef, learned, len(objective) - 1, converged)

    @property
    def task_covariance_(self) -> np.ndarray:
        root: Spectrum = self.learned_["task_root"]
        return root.times(np.eye(len(self.coef_))) / root.trace()


def _best_coef(
    grams: Grams, mixing: Spectrum, half_a: np.ndarray, half_inverse: np.ndarray, start: np.ndarray, tol: float
) -> np.ndarray:
    """Solves grad S(W) + M W A^-1 = 0 by conjugate gradients, which only ever lower the objective from `start`.

    The preconditioner is the same system with every task's Gram matrix replaced by their mean. One change of basis
    makes it diagonal, and it holds all of M, whose eigenvalues span far more than the Gram matrices differ.
    """
    slope = 2 / grams.divisor[:, None]
    inverse = half_inverse @ half_inverse.T
    curvatures, basis = np.linalg.eigh(half_a.T @ np.tensordot(slope[:, 0] / grams.tasks, grams.xx, 1) @ half_a)
    curvatures, basis = curvatures.clip(0), half_a @ basis
    outside = 1 / (curvatures + mixing.rest)
    inside = 1 / (curvatures + mixing.values[:, None])

    def system(flat: np.ndarray) -> np.ndarray:
        coef = flat.reshape(start.shape)
        return np.asarray(slope * grams.times(coef) + mixing.times(coef @ inverse)).ravel()

    def preconditioner(flat: np.ndarray) -> np.ndarray:
        turned = flat.reshape(start.shape) @ basis
        return np.asarray(
            (turned * outside + mixing.vectors @ ((mixing.vectors.T @ turned) * (inside - outside))) @ basis.T
        ).ravel()

    left, right = (LinearOperator((start.size,) * 2, product, dtype=float) for product in (system, preconditioner))
    return np.asarray(cg(left, (slope * grams.xy).ravel(), start.ravel(), rtol=tol, maxiter=500, M=right)[0]).reshape(
        start.shape
    )
