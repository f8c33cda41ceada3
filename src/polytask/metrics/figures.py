"""One task's metrics, over all of its rows at once. An undefined one is None."""

import importlib
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.schema import Kind

EPSILON = 1e-15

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

    @property
    def varied(self) -> bool:
        return bool(self.labels.min() != self.labels.max())

    def one_against_rest(self, metric: Callable[[Tensor, Tensor], Tensor]) -> Tensor | None:
        """The macro average over the classes that occur."""
        if not self.varied:
            return None
        each = [metric(self.predicted[:, c], (self.labels == c).long()) for c in self.labels.unique()]
        return torch.stack(each).mean()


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
NAMES = list({name: None for metrics in METRICS.values() for name in metrics})
LOWER_IS_BETTER = {"log_loss", "ece", "mse", "rmse", "mae"}


def figures(kind: Kind, rows: Scored, only: Collection[str] | None = None) -> Figures:
    found: Figures = {}
    for name, metric in METRICS[kind].items():
        if only is None or name in only:
            value = metric(rows) if len(rows.labels) else None
            found[name] = None if value is None or not math.isfinite(value) else float(value)
    return found | {"rows": len(rows.labels)}


def headline(task: Figures) -> float | None:
    """What a task adds to `score`."""
    return task.get("auc", task.get("r2"))


def shown(value: float | str | None) -> str:
    """A figure for people to read."""
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else value
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"
