"""Sums the rows per task, in float64. A linear solver reads nothing else of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polytask.core.errors import PolytaskError

MOST_NUMBERS = 50_000_000  # tasks x columns^2
BLOCK = 20_000  # rows
NULL = 1e-11  # an eigenvalue under this share of the largest is rounding


@dataclass(frozen=True)
class Cells:
    """Holds labels in long form: cell i is row `row[i]` of `x`, for task `task[i]`."""

    x: np.ndarray
    row: np.ndarray
    task: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    tasks: int

    def take(self, chosen: np.ndarray) -> "Cells":
        return Cells(self.x, self.row[chosen], self.task[chosen], self.y[chosen], self.weight[chosen], self.tasks)

    def by_task(self) -> list[np.ndarray]:
        ends = np.bincount(self.task, minlength=self.tasks).cumsum()
        return np.split(np.argsort(self.task, kind="stable"), ends[:-1])

    def sums(self, origin: np.ndarray) -> np.ndarray:
        """Sums the weighted z z' per task, for z = (x - origin[:-1], y - origin[-1], 1), as [T, d + 2, d + 2]."""
        width = self.x.shape[1] + 2
        if self.tasks * width**2 > MOST_NUMBERS:
            raise PolytaskError(
                f"{self.tasks:,} tasks of {width - 2:,} columns are too many for a linear model: tasks times columns "
                f"squared may be {MOST_NUMBERS:,}. Drop columns with many categories, or use a neural model."
            )
        sums = np.zeros((self.tasks, width, width))
        for total, cells in zip(sums, self.by_task(), strict=True):
            for part in (cells[at : at + BLOCK] for at in range(0, len(cells), BLOCK)):
                z = np.ones((len(part), width))
                z[:, :-2] = self.x[self.row[part]] - origin[:-1]
                z[:, -2] = self.y[part] - origin[-1]
                z *= np.sqrt(self.weight[part])[:, None]
                total += z.T @ z
        return sums

    def predicted(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        blocks = (slice(at, at + BLOCK) for at in range(0, max(len(self.y), 1), BLOCK))
        products = [np.einsum("nd,nd->n", self.x[self.row[block]], coef[self.task[block]]) for block in blocks]
        return np.asarray(np.concatenate(products) + intercept[self.task])


class Grams:
    """Holds X'X, X'y and y'y per task. With intercepts, they are about each task's own means, which removes those."""

    def __init__(self, sums: np.ndarray, intercept: bool) -> None:
        self.sums, self.intercept = sums, intercept
        self.rows = np.where(sums[:, -1, -1] > 1e-9, sums[:, -1, -1], 0)
        self.divisor = np.where(self.rows > 0, self.rows, np.inf)  # n_t; a task without rows has no loss
        self.means = sums[:, -1, :-1] / self.divisor[:, None] * intercept
        centred = sums[:, :-1, :-1] - self.rows[:, None, None] * self.means[:, :, None] * self.means[:, None, :]
        varies = np.einsum("tii->ti", centred) > NULL * np.einsum("tii->ti", sums)[:, :-1]
        varies &= self.rows[:, None] > 0
        centred *= varies[:, :, None] & varies[:, None, :]
        self.xx = np.ascontiguousarray(centred[:, :-1, :-1])
        self.xy = centred[:, -1, :-1]
        self.yy = centred[:, -1, -1]
        self.tasks, self.width = self.xy.shape

    def times(self, coef: np.ndarray) -> np.ndarray:
        """Computes X_t'X_t w_t for every task."""
        return np.asarray((self.xx @ coef[:, :, None])[:, :, 0])

    def squared_errors(self, coef: np.ndarray) -> np.ndarray:
        return np.asarray(((self.times(coef) - 2 * self.xy) * coef).sum(1) + self.yy)

    def loss(self, coef: np.ndarray) -> float:
        """Computes S(W)."""
        return float((self.squared_errors(coef) / self.divisor).sum())

    def gradient(self, coef: np.ndarray) -> np.ndarray:
        return np.asarray((self.times(coef) - self.xy) * (2 / self.divisor[:, None]))

    def intercepts(self, coef: np.ndarray) -> np.ndarray:
        return np.asarray(self.means[:, -1] - (self.means[:, :-1] * coef).sum(1))

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gives each X_t'X_t's eigenvalues and eigenvectors, and X_t'y_t in that basis."""
        is_shared = (self.xx == self.xx[0]).all()  # as where every row has every label
        values, vectors = np.linalg.eigh(self.xx[:1] if is_shared else self.xx)
        values, vectors = (np.broadcast_to(part, (self.tasks, *part.shape[1:])) for part in (values, vectors))
        values = values * (values > NULL * values[:, -1:])
        return values, vectors, (self.xy[:, None, :] @ vectors)[:, 0] * (values > 0)

    @cached_property
    def pooled(self) -> "Grams":
        return Grams(self.sums.sum(0, keepdims=True), self.intercept)

    @cached_property
    def variance(self) -> float:
        """Gives the variance of a typical column within a task."""
        return float(np.einsum("tii", self.xx).sum() / self.rows.sum() / self.width) or 1.0

    @property
    def typical_rows(self) -> float:
        return float(np.median(self.rows[self.rows > 0]))
