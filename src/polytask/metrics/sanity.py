"""Warns after training about the tasks whose predictions are constant, or worse than the label's mean.

Every kind of task that predicts a mean is judged by R2. For classes that is the R2 of their indicators, the Brier skill score, which
unlike log loss stays finite for a model that votes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from polytask.core import bounds
from polytask.core.errors import listing, warn
from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.scores import rows_by_task, target_outcomes
from polytask.metrics.table import SPLIT_TITLES
from polytask.rows.dataset import Split
from polytask.schema import Schema

FEWEST_ROWS = 10  # with fewer, a task is not judged
FEWEST_CASES = 5  # rows that carry the label's variance, such as the positives of a rare class
CONSTANT = 1e-6  # a range of predictions, as a probability or in standard deviations of the label
USEFUL = 0.05  # the least R2 of a model that has learned something
CHANCE = 0.025  # of a wrong verdict on any task of a run
NAMED_TASKS = 5


@dataclass(frozen=True)
class HeldOut:
    """Holds a task's labelled rows that have weight. A task with many classes has a column for each."""

    name: str
    predicted: np.ndarray  # [N, columns]
    labels: np.ndarray  # [N, columns]
    weights: np.ndarray  # [N]
    scale: float

    @property
    def is_constant(self) -> bool:
        return bool(np.ptp(self.predicted, axis=0).max() <= CONSTANT * self.scale)

    def is_worse_than_mean(self, chance: float) -> bool:
        """Says whether R2 is below 0, and not just through the luck of the draw on a model that may be useful."""
        if not np.ptp(self.labels, axis=0).any():
            return False
        shares = self.weights / self.weights.sum()
        rows = effective_rows(self.weights)
        errors = np.square(self.labels - self.predicted).sum(1)
        spreads = np.square(self.labels - shares @ self.labels).sum(1)
        gains = (spreads - errors) / (shares @ spreads)
        r2 = shares @ gains
        margin = special.stdtrit(rows - 1, 1 - chance) * np.linalg.norm(shares * (gains - r2))
        if effective_rows(shares * spreads) < FEWEST_CASES:  # a few lucky guesses would have changed everything
            return bool(r2 + margin < -1)
        return bool(r2 < -1 or (r2 < 0 and r2 + margin < USEFUL))  # one wild prediction makes any margin wide


def warn_of_poor_predictions(schema: Schema, predictions: np.ndarray, split: Split, split_name: str) -> None:
    """Gives at most one warning, however many tasks there are."""
    tasks = [task for task in _tasks(schema, predictions, split) if effective_rows(task.weights) >= FEWEST_ROWS]
    constant = [task.name for task in tasks if task.is_constant]
    worse = [task.name for task in tasks if not task.is_constant and task.is_worse_than_mean(CHANCE / len(tasks))]
    faults = {"constant": constant, "worse than predicting the label's mean": worse}
    if found := [f"{fault} for {listing(names, NAMED_TASKS)}" for fault, names in faults.items() if names]:
        warn(
            f"On the {SPLIT_TITLES[split_name]} rows, predictions are {' and '.join(found)}. "
            "Check that the inputs can tell the label, and look for extreme values and for held-out rows unlike "
            "the training rows. Otherwise train longer, on more rows, or with another model."
        )


def _tasks(schema: Schema, predictions: np.ndarray, split: Split) -> Iterator[HeldOut]:
    """Yields the tasks. With a task column it also yields each target over all rows, as its tasks may be too small."""
    for outcome in (outcome for outcome in target_outcomes(schema) if outcome.target.predicts_mean):
        weights = outcome.weights(split)
        predicted = outcome.outputs(schema, predictions)[:, : len(outcome.target.main_columns)]
        labels = outcome.filled_labels(schema, split, predicted[:, 0], bounds.expected)
        parts = [(repr(name), rows) for name, rows in rows_by_task(schema, split, outcome)]
        if outcome.is_pooled(schema):
            parts.insert(0, (f"{outcome.name!r} over all tasks", np.flatnonzero(~np.isnan(labels))))
        for name, rows in parts:
            rows = rows[weights[rows] > 0]
            expected = outcome.target.label_matrix(labels[rows])
            yield HeldOut(name, predicted[rows], expected, weights[rows], outcome.target.scale)
