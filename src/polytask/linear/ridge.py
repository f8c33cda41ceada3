"""Fits ridge regression per task, over all tasks, and in between. All are closed forms, on plain sums of squares."""

from dataclasses import dataclass

import numpy as np

from polytask.core.errors import PolytaskError, suggest
from polytask.core.settings import Positive, Strength
from polytask.linear.base import LinearModel, Penalties, Solution, penalty
from polytask.linear.grams import NULL, Grams


def _ridge(grams: Grams, lam: float) -> np.ndarray:
    values, vectors, targets = grams.spectrum
    return np.asarray((vectors @ (targets / np.where(values > 0, values + lam, 1))[:, :, None])[:, :, 0])


@dataclass(kw_only=True, eq=False)
class Ridge(LinearModel):
    """Minimises |X_t w_t + b_t - y_t|^2 + lam |w_t|^2 for each task alone, as a baseline.

    Args:
        lam: The penalty.

    Example:
        ```python
        coefficients = Ridge(lam=1.0).fit(X, y, task).coef_
        ```
    """

    name = "ridge"
    lam: Strength | None = penalty()

    def typical(self, grams: Grams) -> dict[str, float]:
        return {"lam": grams.variance * grams.width}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        return Solution(_ridge(grams, penalties["lam"]))


@dataclass(kw_only=True, eq=False)
class Pooled(Ridge):
    """Minimises sum_t |X_t w + b - y_t|^2 + lam |w|^2, with one model and one intercept for all tasks, as a baseline.

    Args:
        lam: The penalty.

    Example:
        ```python
        coefficients = Pooled().fit(X, y, task).coef_[0]
        ```
    """

    name = "pooled"

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        coef = _ridge(grams.pooled, penalties["lam"])
        intercept = grams.pooled.intercepts(coef).repeat(grams.tasks)
        return Solution(coef.repeat(grams.tasks, 0), {"shared_coef": coef[0]}, intercept=intercept)


@dataclass(kw_only=True, eq=False)
class SharedRidge(LinearModel):
    """Minimises sum_t |X_t (w0 + v_t) + b_t - y_t|^2 + lam_t |v_t|^2, with w0 free (after Evgeniou and Pontil 2004).

    lam_t is `lam`, unless `task_lam` names the task. With G_t = X_t'X_t and K_t = lam_t (G_t + lam_t I)^-1,
    eliminating v_t leaves (sum_t K_t G_t) w0 = sum_t K_t X_t'y_t, of which the shortest solution is taken.
    Also learns `shared_coef_` (w0) and `own_coef_` (the v_t).

    Args:
        lam: The penalty on each task's own part. The higher, the more is shared.
        task_lam: Other penalties for some tasks, by name.

    Example:
        ```python
        model = SharedRidge(task_lam={"east": 0.1}).fit(X, y, task)
        shared, own = model.shared_coef_, model.own_coef_
        ```
    """

    name = "shared_ridge"
    lam: Positive | None = penalty()
    task_lam: dict[str, Positive] | None = None

    def typical(self, grams: Grams) -> dict[str, float]:
        return {"lam": 10 * grams.variance * grams.width}

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        values, vectors, targets = grams.spectrum
        lam = self._per_task(penalties["lam"])[:, None]
        shrink = lam / (values + lam)
        basis = vectors.transpose(0, 2, 1).reshape(-1, grams.width)
        system = basis.T @ (basis * (shrink * values).reshape(-1, 1))
        shared = np.linalg.lstsq(system, (shrink * targets).ravel() @ basis, rcond=NULL)[0]
        own = (vectors @ ((targets - values * (shared @ vectors)) / (values + lam))[:, :, None])[:, :, 0]
        return Solution(shared + own, {"shared_coef": shared, "own_coef": own})

    def _per_task(self, usual: float) -> np.ndarray:
        lam = np.full(len(self.tasks_), float(usual))
        names = self.tasks_.astype(str)
        for name, value in (self.task_lam or {}).items():
            if str(name) not in names:
                raise PolytaskError(f"Unknown task {name!r} in task_lam. {suggest(name, names.tolist())}")
            lam[names == str(name)] = value
        return lam
