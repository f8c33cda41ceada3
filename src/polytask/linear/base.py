"""Holds what the linear estimators share: cross-validation, predicting and scoring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.settings import Count, Positive, checked_fields
from polytask.linear.arrays import (
    WAYS_TO_GIVE_TASKS,
    as_cells,
    as_matrix,
    as_numbers,
    as_weights,
    column_names_of,
    distinct_tasks,
    in_order,
    inputs_and_tasks,
)
from polytask.linear.grams import Cells, Grams
from polytask.linear.search import search

Penalties = Mapping[str, float]
ROUGH = 1e-3  # the tolerance within cross-validation


@dataclass
class Solution:
    coef: np.ndarray  # [T, d]
    learned: dict[str, Any] = field(default_factory=dict)  # each becomes an attribute, with a trailing underscore
    iterations: int = 1
    converged: bool = True
    intercept: np.ndarray | None = None  # unless each task has its own best one


@dataclass(kw_only=True, eq=False)
class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Serves as the base of the linear estimators. A penalty left at None is chosen by cross-validation.

    A subclass gives `solve` and, for each penalty, a value in `typical` that the search starts around.
    After `fit` it has `tasks_`, `coef_` `[T, d]`, `intercept_` `[T]`, `penalties_`, `cv_results_`, `n_iter_` and
    `converged_`. The iterative ones also take `max_iter` and `tol`.

    Args:
        task_column: The column of X that holds each row's task, by name or position. It stands in for the argument
            `task` of every method, which suits scikit-learn's scorers and `cross_val_predict`.
        intercept: Whether each task has an intercept, which is not penalised.
        folds: The parts of each task's rows in cross-validation.

    Example:
        ```python
        model = SharedRidge(folds=3).fit(X, y, task)
        predicted = model.predict(X, task)
        ```
    """

    name: ClassVar[str]
    # No row has a meaning without its task, so metadata routing hands `task` on without being asked.
    __metadata_request__fit: ClassVar = {"task": True}
    __metadata_request__predict: ClassVar = {"task": True}
    __metadata_request__score: ClassVar = {"task": True}

    # Not keyword-only, which would make it a `model.` setting: a run has `data.task_column`.
    task_column: str | int | None = field(default=None, kw_only=False)
    intercept: bool = True
    folds: Annotated[int, Field(ge=2)] = 5

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def solve(self, grams: Grams, penalties: Penalties, start: Solution | None, rough: bool) -> Solution:
        raise NotImplementedError

    def typical(self, grams: Grams) -> dict[str, float]:
        return {}

    def fit(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> Self:
        """Fits all tasks, and returns the model.

        Args:
            X: `[n, d]` numbers without gaps. They are used as given, so scale them first.
            y: `[n]` with each row's `task`, or `[n, T]` with a column per task. NaN is a missing label.
            task: `[n]` names or numbers.
            sample_weight: `[n]`, not negative.
        """
        self._columns = column_names_of(X)
        X, task = self._inputs_and_tasks(X, task)
        return self.fit_cells(*as_cells(X, y, task, sample_weight))

    def _inputs_and_tasks(self, X: Any, task: Any) -> tuple[Any, Any]:
        if not isinstance(self.task_column, str | int | np.integer | None):
            raise PolytaskError("task_column is the name or the position of one column of X.")
        return inputs_and_tasks(in_order(X, getattr(self, "_columns", [])), task, self.task_column)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise PolytaskError("This model is not fitted yet. Call fit first.")

    def fit_cells(
        self, cells: Cells, tasks: np.ndarray, seed: int = 0, tick: Callable[[], None] = lambda: None
    ) -> Self:
        checked_fields(self)
        self.tasks_ = tasks
        self.n_features_in_ = cells.x.shape[1] + (self.task_column is not None)
        self._origin = np.append(cells.x.mean(0, dtype=float), cells.y.mean()) * self.intercept  # keeps the sums exact
        parts = self._parts(cells, seed)
        held_out = [cells.take(parts == part).sums(self._origin) for part in range(self.folds * self._searches())]
        grams = Grams(sum(held_out[1:], held_out[0]) if held_out else cells.sums(self._origin), self.intercept)
        self.cv_results_: list[dict[str, float]] = []
        self.penalties_ = self._choose(grams, held_out, tick)
        solution = self.solve(grams, self.penalties_, None, rough=False)
        self.coef_, self.intercept_ = solution.coef, self._intercepts(grams, solution)
        self.n_iter_ = solution.iterations
        self.converged_ = solution.converged
        self._grams = grams
        self.learned_ = solution.learned
        self.__dict__.update({f"{name}_": value for name, value in solution.learned.items()})
        if (shared := solution.learned.get("shared_coef")) is not None:
            self.shared_intercept_ = float(self._intercepts(grams.pooled, Solution(shared[None]))[0])
        if not solution.converged:
            warn(
                f"{self.name} did not converge in {solution.iterations:,} iterations. Raise max_iter, or the penalties."
            )
        return self

    def _searches(self) -> bool:
        return any(getattr(self, setting.name) is None for setting in fields(self) if setting.metadata.get("penalty"))

    def _parts(self, cells: Cells, seed: int) -> np.ndarray:
        """Deals each task's rows evenly to the folds. Tasks that have the same rows get the same folds."""
        order = np.lexsort((np.random.default_rng(seed).random(len(cells.x))[cells.row], cells.task))
        rows = len(np.unique(cells.row))
        return np.asarray(np.argsort(order) % (rows if rows * cells.tasks == len(order) else len(order)) % self.folds)

    def _intercepts(self, grams: Grams, solution: Solution) -> np.ndarray:
        about_origin = grams.intercepts(solution.coef) if solution.intercept is None else solution.intercept
        return np.asarray(about_origin + self._origin[-1] - solution.coef @ self._origin[:-1])

    def _choose(self, grams: Grams, held_out: list[np.ndarray], tick: Callable[[], None]) -> dict[str, float]:
        typical = self.typical(grams)
        given = {name: value for name in typical if (value := getattr(self, name)) is not None}
        training = [Grams(grams.sums - sums, self.intercept) for sums in held_out]
        starts: list[Solution | None] = [None] * len(training)

        def loss(tried: dict[str, float]) -> float:
            total = 0.0
            for at, (fold, sums) in enumerate(zip(training, held_out, strict=True)):
                starts[at] = found = self.solve(fold, given | tried, starts[at], rough=True)
                intercept = fold.intercepts(found.coef) if found.intercept is None else found.intercept
                residual = np.column_stack([found.coef, -np.ones(grams.tasks), intercept])
                total += float((residual[:, None, :] @ sums @ residual[:, :, None]).sum())
                tick()
            self.cv_results_.append(given | tried | {"cv_mse": total / grams.rows.sum()})
            return total

        free = {name: value for name, value in typical.items() if name not in given}
        return given | (search(free, loss) if free else {})

    def out_of_fold(self, cells: Cells, seed: int = 0) -> np.ndarray:
        """Predicts each of the cells that it was fitted on, by a fit that did not see that cell."""
        parts = self._parts(cells, seed)
        predicted = np.zeros(len(cells.y))
        found = None
        for part in np.unique(parts):
            held_out = cells.take(parts == part)
            grams = Grams(self._grams.sums - held_out.sums(self._origin), self.intercept)
            found = self.solve(grams, self.penalties_, found, rough=True)
            predicted[parts == part] = held_out.predicted(found.coef, self._intercepts(grams, found))
        return predicted

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """Gives `[n]` for each row's `task`, or without it `[n, T]`.

        Args:
            X: `[n, d]`, with the columns of `fit`. A frame may have them in another order.
            task: `[n]`. An unseen task gets the shared part, if the model has one.
        """
        self._require_fitted()
        X, task = self._inputs_and_tasks(X, task)
        x = as_matrix(X, self.coef_.shape[1])
        if task is None:
            return np.asarray(x @ self.coef_.T + self.intercept_)
        index = self.positions(task, len(x))
        coef = self.coef_
        intercept = self.intercept_
        if "shared_coef" in self.learned_:
            coef = np.vstack([coef, self.learned_["shared_coef"]])
            intercept = np.append(intercept, self.shared_intercept_)
        return np.asarray(np.einsum("nd,nd->n", x, coef[index]) + intercept[index])

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """Returns R2 over the labelled rows or, for a `y` with a column per task, the mean of the columns' R2.

        The arguments are those of `fit`. A column with under two labels has no R2, and is left out.
        """
        predicted, labels = self.predict(X, task), as_numbers(y, "y")
        if labels.ndim < predicted.ndim:
            raise PolytaskError(f"score needs each row's task. {WAYS_TO_GIVE_TASKS}")
        if labels.shape != predicted.shape:
            raise PolytaskError(f"y must have the shape {list(predicted.shape)}, not {list(labels.shape)}.")
        weights = as_weights(sample_weight, len(labels))
        return mean_r2(labels.reshape(len(labels), -1), predicted.reshape(len(labels), -1), weights)

    def positions(self, task: Any, rows: int) -> np.ndarray:
        names, codes = distinct_tasks(task, rows)
        known = {name: at for at, name in enumerate(self.tasks_.tolist())}
        if unseen := [repr(name) for name in names.tolist() if name not in known]:
            if "shared_coef" not in self.learned_:
                raise PolytaskError(
                    f"Unseen tasks: {listing(unseen, 5)}. {self.name} has no shared part to predict them."
                )
            warn(f"Unseen tasks, predicted from the shared part: {listing(unseen, 5)}.")
        return np.asarray(np.array([known.get(name, len(known)) for name in names.tolist()], int)[codes])

    @property
    def task_covariance_(self) -> np.ndarray:
        """Gives the covariance [T, T] of the tasks' predictions over all rows, unless the model learns one."""
        pooled = Grams(self._grams.pooled.sums, True)
        return np.asarray(self.coef_ @ (pooled.xx[0] / pooled.divisor) @ self.coef_.T)


@dataclass(kw_only=True, eq=False)
class IterativeModel(LinearModel):
    max_iter: Count = 20_000
    tol: Positive = 1e-7

    def tolerance(self, rough: bool) -> float:
        return max(self.tol, ROUGH * rough)


def penalty() -> Any:
    """Makes a dataclass field that cross-validation fills where it is None."""
    return field(default=None, metadata={"penalty": True})


def mean_r2(labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """Averages R2 over the columns [n, T], each on its labelled rows. Returns NaN if no column has two labels."""
    scores = [
        r2_score(column[rows], guesses[rows], sample_weight=weights[rows])
        for column, guesses in zip(labels.T, predicted.T, strict=True)
        if (rows := ~np.isnan(column) & (weights > 0)).sum() > 1
    ]
    return float(np.mean(scores)) if scores else np.nan
