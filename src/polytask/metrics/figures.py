"""One task's metrics, over all of its rows at once. An undefined one is None."""

import importlib
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.schema import Kind
from polytask.metrics import weighted

EPSILON = 1e-15
WEIGHTED = "weighted_"  # before the name of a metric

Figures = dict[str, float | None]


class _Later:
    """A part of torchmetrics, imported when first used: that is a third of the start of `predict`, which uses none."""

    def __init__(self, part: str) -> None:
        self.part = part

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(f"torchmetrics.functional.{self.part}"), name)


tm, regression = _Later("classification"), _Later("regression")


@dataclass(frozen=True)
class Scored:
    predicted: Tensor  # [N] float64, or [N, classes] probabilities
    labels: Tensor  # [N] int64 classes, or float64 values
    threshold: float = 0.5
    users: np.ndarray | None = None
    weights: np.ndarray | None = None  # [N] float64, if the task has any

    @property
    def varied(self) -> bool:
        return bool(self.labels.min() != self.labels.max())

    def one_against_rest(self, metric: Callable[[Tensor, Tensor], Tensor]) -> Tensor | None:
        """The macro average over the classes that occur."""
        if not self.varied:
            return None
        each = [metric(self.predicted[:, c], (self.labels == c).long()) for c in self.labels.unique()]
        return torch.stack(each).mean()


@dataclass(frozen=True)
class Weighed:
    """The rows of a `Scored` that have weight, as arrays."""

    predicted: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    threshold: float
    users: np.ndarray | None

    @classmethod
    def of(cls, rows: Scored, weights: np.ndarray) -> "Weighed":
        kept = weights > 0
        users = None if rows.users is None else rows.users[kept]
        return cls(rows.predicted.numpy()[kept], rows.labels.numpy()[kept], weights[kept], rows.threshold, users)

    @property
    def varied(self) -> bool:
        return bool(self.labels.min() != self.labels.max())

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def ranking(self, metric: weighted.RankingMetric) -> float | None:
        return metric(self.predicted, self.labels == 1, self.weights) if self.varied else None

    def one_against_rest(self, metric: weighted.RankingMetric) -> float | None:
        return weighted.one_against_rest(metric, self.predicted, self.labels, self.weights) if self.varied else None

    def log_loss(self, right: np.ndarray) -> float:
        return -self.mean(np.log(right.clip(EPSILON)))

    def squared_error(self, predicted: np.ndarray | float) -> float:
        return self.mean((predicted - self.labels) ** 2)


def _log_loss(right: Tensor) -> Tensor:
    return -right.clamp_min(EPSILON).log().mean()


def _gauc(rows: Scored) -> float | None:
    """The mean of each user's AUC, weighted by their rows, over the users who have both classes."""
    import pandas as pd

    frame = pd.DataFrame({"user": rows.users, "p": rows.predicted.numpy(), "y": rows.labels.numpy()})
    frame = frame[frame["user"] >= 0]
    frame = frame.assign(positive_rank=frame.groupby("user")["p"].rank() * frame["y"])
    users = frame.groupby("user").agg(n=("y", "size"), k=("y", "sum"), ranks=("positive_rank", "sum"))
    users = users[(users.k > 0) & (users.k < users.n)]
    auc = (users.ranks - users.k * (users.k + 1) / 2) / (users.k * (users.n - users.k))
    return float(np.average(auc, weights=users.n)) if len(users) else None


def _decided(rows: Scored) -> Tensor:
    return (rows.predicted >= rows.threshold).long()


METRICS: dict[Kind, dict[str, Callable[[Scored], Tensor | float | None]]] = {
    "binary": {
        "auc": lambda r: tm.binary_auroc(r.predicted, r.labels, validate_args=False) if r.varied else None,
        "pr_auc": lambda r: tm.binary_average_precision(r.predicted, r.labels) if r.varied else None,
        "log_loss": lambda r: _log_loss(torch.where(r.labels == 1, r.predicted, 1 - r.predicted)),
        "accuracy": lambda r: tm.binary_accuracy(_decided(r), r.labels),
        "f1": lambda r: tm.binary_f1_score(_decided(r), r.labels) if (r.labels | _decided(r)).any() else None,
        "ece": lambda r: tm.binary_calibration_error(r.predicted.clamp(max=1 - 1e-12), r.labels),
        "gauc": lambda r: None if r.users is None else _gauc(r),
    },
    "multiclass": {
        "auc": lambda r: r.one_against_rest(tm.binary_auroc),
        "pr_auc": lambda r: r.one_against_rest(tm.binary_average_precision),
        "log_loss": lambda r: _log_loss(r.predicted.gather(1, r.labels[:, None])),
        "accuracy": lambda r: tm.multiclass_accuracy(r.predicted, r.labels, r.predicted.shape[1], average="micro"),
        "f1": lambda r: tm.multiclass_f1_score(r.predicted, r.labels, r.predicted.shape[1]),
        "ece": lambda r: tm.multiclass_calibration_error(r.predicted, r.labels, r.predicted.shape[1]),
    },
    "regression": {
        "mse": lambda r: regression.mean_squared_error(r.predicted, r.labels),
        "rmse": lambda r: regression.mean_squared_error(r.predicted, r.labels, squared=False),
        "mae": lambda r: regression.mean_absolute_error(r.predicted, r.labels),
        # Not r2_score, which takes any sum of squares under 1e-4 for zero: a label's unit would change it.
        "r2": lambda r: (
            1 - regression.mean_squared_error(r.predicted, r.labels) / r.labels.var(correction=0) if r.varied else None
        ),
    },
}
WEIGHTED_METRICS: dict[Kind, dict[str, Callable[[Weighed], float | None]]] = {
    "binary": {
        "auc": lambda r: r.ranking(weighted.auc),
        "pr_auc": lambda r: r.ranking(weighted.average_precision),
        "log_loss": lambda r: r.log_loss(np.where(r.labels == 1, r.predicted, 1 - r.predicted)),
        "accuracy": lambda r: r.mean((r.predicted >= r.threshold) == r.labels),
        "f1": lambda r: weighted.f1(r.predicted >= r.threshold, r.labels == 1, r.weights),
        "ece": lambda r: weighted.calibration_error(r.predicted, r.labels, r.weights),
        "gauc": lambda r: (
            None if r.users is None else weighted.group_auc(r.predicted, r.labels == 1, r.weights, r.users)
        ),
    },
    "multiclass": {
        "auc": lambda r: r.one_against_rest(weighted.auc),
        "pr_auc": lambda r: r.one_against_rest(weighted.average_precision),
        "log_loss": lambda r: r.log_loss(r.predicted[np.arange(len(r.labels)), r.labels]),
        "accuracy": lambda r: r.mean(r.predicted.argmax(1) == r.labels),
        "f1": lambda r: weighted.macro_f1(r.predicted.argmax(1), r.labels, r.weights),
        "ece": lambda r: weighted.calibration_error(r.predicted.max(1), r.predicted.argmax(1) == r.labels, r.weights),
    },
    "regression": {
        "mse": lambda r: r.squared_error(r.predicted),
        "rmse": lambda r: math.sqrt(r.squared_error(r.predicted)),
        "mae": lambda r: r.mean(np.abs(r.predicted - r.labels)),
        "r2": lambda r: 1 - r.squared_error(r.predicted) / r.squared_error(r.mean(r.labels)) if r.varied else None,
    },
}
NAMES = list({name: None for metrics in METRICS.values() for name in metrics})
LOWER_IS_BETTER = {"log_loss", "ece", "mse", "rmse", "mae"}


def figures(kind: Kind, rows: Scored, only: Collection[str] | None = None) -> Figures:
    """The plain metrics and, for rows with weights, the weighted version of each."""
    names = [name for name in METRICS[kind] if only is None or name in only]
    found = {name: _measured(METRICS[kind][name], rows) for name in names}
    if rows.weights is not None:
        weighed = Weighed.of(rows, rows.weights)
        found |= {WEIGHTED + name: _measured(WEIGHTED_METRICS[kind][name], weighed) for name in names}
    return found | {"rows": len(rows.labels)}


def _measured(metric: Callable[[Any], Tensor | float | None], rows: Scored | Weighed) -> float | None:
    value = metric(rows) if len(rows.labels) else None
    return None if value is None or not math.isfinite(value) else float(value)


def has_weights(found: Mapping[str, Any]) -> bool:
    """Of a task's figures, or of a summary."""
    return any(name.startswith(WEIGHTED) for name in found)


def with_weights(found: Mapping[str, Any]) -> Figures:
    """A task's figures or a summary, with the weighted values under the plain names. Every choice is made by these."""
    return {name: found.get(WEIGHTED + name, value) for name, value in found.items() if not name.startswith(WEIGHTED)}


def plain_headline(task: Figures) -> float | None:
    """What a task adds to `score`: its AUC or R2."""
    return task.get("auc", task.get("r2"))


def headline(task: Figures) -> float | None:
    """A task's AUC or R2, weighted if it has weights."""
    return plain_headline(with_weights(task))


def with_weighted_rows(rows: Iterable[tuple[str, Figures]]) -> Iterator[tuple[str, Figures]]:
    """The rows of a table of tasks: one that has weights is followed by its weighted figures."""
    for name, task in rows:
        yield name, task
        if has_weights(task):
            yield f"{name} (weighted)", with_weights(task)


def shown(value: float | str | None) -> str:
    """A figure for people to read."""
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else value
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"
