"""What a metric is, and the rows that it is given."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Scored:
    """The labelled rows of one task, as a metric gets them. There is at least one.

    Attributes:
        task: The `Task` whose rows they are.
        predicted: `[N]`, or `[N, columns]` where the task has several main columns, such as class probabilities.
        labels: `[N]` class indices, or values in the label's own units.
        weights: `[N]` positive numbers. They are all 1 for the plain version of a metric.
        threshold: The probability from which a binary task decides for the positive class.
        users: `[N]` the values of `data.group` as numbers, -1 where it is empty. None without that setting.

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
    threshold: float = 0.5
    users: np.ndarray | None = None

    @property
    def varied(self) -> bool:
        """Whether there is more than one label."""
        return bool(self.labels.min() != self.labels.max())

    def mean(self, values: np.ndarray) -> float:
        """The weighted mean of a value per row."""
        return float(np.average(values, weights=self.weights))

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The predictions and the labels."""
        return torch.tensor(self.predicted), torch.tensor(self.labels)


@dataclass(frozen=True)
class Metric:
    """One metric of a kind of task. Its functions return None where it is undefined.

    Args:
        compute: From the rows to the value. It must respect their weights, as `Scored.mean` does.
        lower_is_better: True for an error.
        unweighted: Takes the place of `compute` for the plain version, such as a function of torchmetrics.

    Example:
        ```python
        mae = Metric(lambda rows: rows.mean(abs(rows.predicted - rows.labels)), lower_is_better=True)
        ```
    """

    compute: Callable[[Scored], float | None]
    lower_is_better: bool = False
    unweighted: Callable[[Scored], Tensor | float | None] | None = None


class Torchmetrics:
    """A part of torchmetrics, imported when first used: that is a third of the start of `predict`, which uses none."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(f"torchmetrics.functional.{self.part}"), name)
