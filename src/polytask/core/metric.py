"""Defines a metric, and the rows that it is given."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.influence import on_mean, on_ratio
from polytask.core.ranked_lists import RankedLists

Threshold = float | np.ndarray  # one for all rows, or one for each


def threshold_of(threshold: Threshold, rows: np.ndarray | slice) -> Threshold:
    return threshold[rows] if isinstance(threshold, np.ndarray) else threshold


def nearest_labels(predicted: np.ndarray, labels: np.ndarray, sides: np.ndarray | None) -> np.ndarray:
    return labels if sides is None else np.where(sides * (predicted - labels) > 0, predicted, labels)


@dataclass(frozen=True)
class Scored:
    """Holds the labelled rows of one task, as a metric gets them. There is at least one.

    Attributes:
        task: The `Task` whose rows they are.
        predicted: `[N]`, or `[N, columns]` where the task has several main columns, such as class probabilities.
        labels: `[N]` class indices, or values in the label's own units. A task's `label_shape` adds its axes.
        weights: `[N]` positive numbers. They are all 1 for the plain version of a metric.
        threshold: The probability from which a binary task decides for the positive class, or `[N]` one for each row.
        users: `[N]` the values of `data.group` as numbers, -1 where it is empty. None without that setting.
        exposures: `[N]` where the task has an `exposure`, which `predicted` includes already.
        sides: `[N]` if some labels are bounds: -1 where the number is below the label, 1 where above, and else 0.

    Example:
        ```python
        def mean_error(rows: Scored) -> float:
            return rows.mean(rows.predicted - rows.labels)
        ```
    """

    task: Any
    predicted: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    threshold: Threshold = 0.5
    users: np.ndarray | None = None
    exposures: np.ndarray | None = None
    sides: np.ndarray | None = None

    @property
    def nearest_labels(self) -> np.ndarray:
        """A bound counts here as the prediction, if that is on its right side."""
        return nearest_labels(self.predicted, self.labels, self.sides)

    @property
    def varied(self) -> bool:
        """Says whether there is more than one label."""
        return bool(self.labels.min() != self.labels.max())

    @property
    def by_column(self) -> np.ndarray:
        """The predictions are `[N, columns]` here, even if there is only one column."""
        return self.predicted.reshape(len(self.labels), -1)

    @cached_property
    def lists(self) -> RankedLists:
        """Orders each user's rows from the best prediction down. A user is a value of `data.group`."""
        users = np.full(len(self.labels), -1) if self.users is None else self.users
        return RankedLists(self.task.relevance(self.predicted), self.task.gains(self.labels), users)

    def mean(self, values: np.ndarray) -> float:
        """Returns the weighted mean of a value per row."""
        return float(np.average(values, weights=self.weights))

    def tensors(self) -> tuple[Tensor, Tensor]:
        """Returns the predictions and the `nearest_labels` as tensors."""
        return torch.tensor(self.predicted), torch.tensor(self.nearest_labels)


@dataclass(frozen=True)
class Metric:
    """Defines one metric of a kind of task. Its functions return None where it is undefined.

    Args:
        compute: Gives the value for the rows. It must respect their weights, as `Scored.mean` does.
        lower_is_better: True for an error.
        unweighted: Takes the place of `compute` for the plain version, such as a function of torchmetrics.
        bounds: The lowest and the highest value that it can have. Its interval stays within them.
        ideal: The best value, or words for it, if that is neither the lowest nor the highest. Such a metric cannot be the
            `monitor`.
        rests_on_events: True if the rows of the rarer classes limit its precision, as they do for AUC.
        influence: `[N]` each row's weight times the metric's derivative by that weight. Without it, the interval
            comes from 30 more calls of `compute`.
        bias: Takes the rows and the number of each one's cluster or block of time, and says how far chance alone may
            raise the metric. The interval reaches that much lower.
        baseline: For a main metric that is 1 less the task's `loss_metric` over that of the best constant: the latter.
            `compare` then judges the task by its `loss_metric`.

    Example:
        ```python
        mae = Metric(lambda rows: rows.mean(abs(rows.predicted - rows.labels)), lower_is_better=True, bounds=(0, math.inf))
        ```
    """

    compute: Callable[[Scored], float | None]
    lower_is_better: bool = False
    unweighted: Callable[[Scored], Tensor | float | None] | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    ideal: float | str | None = None
    rests_on_events: bool = False
    influence: Callable[[Scored], np.ndarray] | None = None
    bias: Callable[[Scored, np.ndarray], float] | None = None
    baseline: Callable[[Scored], float] | None = None


def mean_metric(per_row: Callable[[Scored], np.ndarray], **fields: Any) -> Metric:
    """Makes a metric that is the weighted mean of a value per row."""
    return Metric(
        lambda rows: rows.mean(per_row(rows)), influence=lambda rows: on_mean(per_row(rows), rows.weights), **fields
    )


def mean_error(per_row: Callable[[Scored], np.ndarray], highest: float = math.inf, **fields: Any) -> Metric:
    return mean_metric(per_row, lower_is_better=True, bounds=(0, highest), **fields)


def at_the_mean(rows: Scored) -> Scored:
    """Returns the rows with the mean label as every prediction."""
    return replace(rows, predicted=np.full(rows.predicted.shape, rows.mean(rows.labels)))


def share_explained(per_row: Callable[[Scored], np.ndarray], at_best_constant: Callable[[Scored], Scored]) -> Metric:
    """Makes D2, the share of the best constant's mean error that a model removes. For squared errors, that is R2."""

    def baseline(rows: Scored) -> float:
        return rows.mean(per_row(at_best_constant(rows)))

    def d2(rows: Scored) -> float | None:
        return 1 - rows.mean(per_row(rows)) / total if rows.varied and (total := baseline(rows)) > 0 else None

    def influence(rows: Scored) -> np.ndarray:
        return -on_ratio(per_row(rows), per_row(at_best_constant(rows)), rows.weights)

    return Metric(d2, bounds=(-math.inf, 1), influence=influence, baseline=baseline)


class Torchmetrics:
    """Imports a part of torchmetrics on first use. `predict` uses none, and starts a third sooner without it."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(f"torchmetrics.functional.{self.part}"), name)
