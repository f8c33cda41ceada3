"""Computes one task's metrics, over all of its rows at once. An undefined one is None."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from polytask.core.bounds import TOBIT_R2
from polytask.core.metric import Metric, Scored, Threshold, threshold_of
from polytask.core.ranking_metrics import is_ranking_metric
from polytask.tasks.base import KINDS, Task, kind_named

WEIGHTED = "weighted_"  # before the name of a metric

# A task that its kind's main metric does not judge, such as a dense one, has these. Its own main metric comes first.
SCORE = "score"  # that metric, negated if it is an error
LOSS = "loss"  # its mean training loss
MetricValues = dict[str, float | None]


def all_metrics() -> dict[str, Metric]:
    """Lists the metrics of every kind of task. Those of the kinds that are inferred, the commonest, come first."""
    kinds = sorted(map(kind_named, KINDS.names()), key=lambda kind: kind.precedence >= 0)
    return {name: metric for kind in kinds for name, metric in kind.metrics.items()}


def is_metric(name: str) -> bool:
    return name in all_metrics() or is_ranking_metric(name)


def is_figure(name: str) -> bool:
    """Says whether a key among a task's metrics is a plain metric, be it a kind's, a dense task's or the user's own."""
    return name not in (SCORE, "rows") and not name.startswith(WEIGHTED)


def main_metrics() -> set[str]:
    """Names the metrics that make up `score`."""
    return {kind_named(kind).main_metric for kind in KINDS.names()}


def task_metrics(
    task: Task,
    predicted: np.ndarray,
    labels: np.ndarray,
    threshold: Threshold = 0.5,
    users: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    only: Collection[str] | None = None,
    exposures: np.ndarray | None = None,
    sides: np.ndarray | None = None,
) -> MetricValues:
    """Computes the plain metrics and, with `weights`, the weighted version of each. The main metric comes first."""
    names = dict.fromkeys([task.main_metric, *(own := task.all_metrics)])
    metrics = {name: own[name] for name in names if only is None or name in only}
    rows = scored_rows(task, predicted, labels, threshold, users, np.ones(len(labels)), exposures, sides)
    found = {name: _measured(metric.unweighted or metric.compute, rows) for name, metric in metrics.items()}
    if weights is not None:
        rows = scored_rows(task, predicted, labels, threshold, users, weights, exposures, sides)
        found |= {WEIGHTED + name: _measured(metric.compute, rows) for name, metric in metrics.items()}
    return found | {"rows": len(labels)}


def scored_rows(
    task: Task,
    predicted: np.ndarray,
    labels: np.ndarray,
    threshold: Threshold,
    users: np.ndarray | None,
    weights: np.ndarray,
    exposures: np.ndarray | None = None,
    sides: np.ndarray | None = None,
) -> Scored:
    """Builds the rows as a metric gets them, without those whose weight is 0."""
    kept = slice(None) if weights.all() else weights > 0
    labels = labels[kept] if task.label_shape else labels[kept].astype(np.int64 if task.has_classes else np.float64)
    users, exposures, sides = (None if values is None else values[kept] for values in (users, exposures, sides))
    return Scored(task, predicted[kept], labels, weights[kept], threshold_of(threshold, kept), users, exposures, sides)


def _measured(compute: Callable[[Scored], Any], rows: Scored) -> float | None:
    value = compute(rows) if len(rows.labels) else None
    return None if value is None or not math.isfinite(value) else float(value)


def has_weights(found: Mapping[str, Any]) -> bool:
    """Says whether a task's metrics, or a summary, have weighted values."""
    return any(name.startswith(WEIGHTED) for name in found)


def with_weights(found: Mapping[str, Any]) -> MetricValues:
    """Puts the weighted values of a task or a summary under the plain names. Every choice is made by these."""
    return {name: found.get(WEIGHTED + name, value) for name, value in found.items() if not name.startswith(WEIGHTED)}


def main_metric_of(task: MetricValues) -> str:
    """Finds the name of the main metric among a task's metrics, which may have been read from a file."""
    return next(iter(task)) if SCORE in task else next(filter(main_metrics().__contains__, task), "")


def plain_main_value(task: MetricValues) -> float | None:
    """Returns what a task adds to `score`: its main metric, such as AUC or R2."""
    return task.get(SCORE if SCORE in task else main_metric_of(task))


def main_value(task: MetricValues) -> float | None:
    """Returns a task's main metric, weighted if it has weights."""
    return plain_main_value(with_weights(task))


def selection_value(task: MetricValues) -> float | None:
    """Returns the `main_value` or, for a task with bounds, what stands in for it where a model is chosen."""
    return with_weights(task).get(TOBIT_R2, main_value(task))


def metric_title(name: str) -> str:
    """Spells an abbreviation in capitals, as in AUC, and leaves a word as it is."""
    return name.upper() if len(name) <= 4 else name


def shown(value: float | str | None) -> str:
    """Formats a number for people to read."""
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else value
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 1000 or not value else f"{value:.4g}"
