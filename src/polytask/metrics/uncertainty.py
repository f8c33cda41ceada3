"""Computes the intervals and counts of one split's scores, as metrics.json holds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytask.core.metric import Metric, Threshold
from polytask.core.ranking_metrics import counted_users
from polytask.metrics.counts import Counts, counts_of
from polytask.metrics.intervals import Interval, interval
from polytask.metrics.scores import Scores, TaskRows, pooled_summary, task_rows
from polytask.metrics.spread import Jackknife, MeanOfSpreads, Spread
from polytask.metrics.units import Units, units_of
from polytask.metrics.values import WEIGHTED, MetricValues, scored_rows
from polytask.rows.dataset import Predicted
from polytask.schema import Schema


@dataclass(frozen=True)
class Estimate:
    """Holds a metric that has a value."""

    metric: Metric
    value: float
    spread: Spread | None

    @property
    def interval(self) -> Interval | None:
        return interval(self.value, self.spread, self.metric.bounds) if self.spread else None


def intervals_and_counts(
    schema: Schema, held_out: Predicted, scores: Scores, thresholds: Mapping[str, Threshold] | None = None
) -> dict[str, Any]:
    """Returns `intervals` and `counts` by task, and `summary_intervals` and `summary_counts`, shaped like the summary.

    `scores` are those of these predictions and thresholds.
    """
    split, summary = held_out.split, scores.summary
    units = units_of(split, out_of_fold=held_out.folds is not None)
    unit_count = int(units.of_row.max(initial=0)) + 1
    means = {name: _MeanOverTasks(unit_count) for name in [*scores.overall, *summary["mean"]]}
    intervals, counts, pooled_intervals, pooled_counts = {}, {}, {}, {}
    scored_counts = []
    for task in task_rows(schema, held_out.predictions, split, thresholds):
        values = (scores.pooled if task.is_pooled else scores.tasks)[task.name]
        estimates, own_counts = _estimates(task, values, units.take(task.positions))
        own = {name: estimates[name].interval if name in estimates else None for name in values if name != "rows"}
        if task.is_pooled:
            pooled_intervals[task.name], pooled_counts[task.name] = own, own_counts.as_json()
            continue
        intervals[task.name], counts[task.name] = own, own_counts.as_json()
        for name, mean in means.items():
            if estimate := estimates.get(_term_of_mean(name, task)):
                mean.add(estimate)
        if task.target.main_metric in estimates:
            scored_counts.append(own_counts)

    summary_intervals: dict[str, Any] = {name: means[name].interval(value) for name, value in scores.overall.items()}
    summary_intervals["mean"] = {name: means[name].interval(value) for name, value in summary["mean"].items()}
    summary_intervals["mcv"] = {
        name: ends and [end * len(means[name].bounds) for end in ends]
        for name, ends in summary_intervals["mean"].items()
    }
    labelled = np.flatnonzero(~np.isnan(split.values).all(1))
    summary_counts = {"score": counts_of(units.take(labelled)).flagged_like(scored_counts).as_json()}
    return {
        "intervals": intervals,
        "counts": counts,
        "summary_intervals": summary_intervals | pooled_summary(pooled_intervals),
        "summary_counts": summary_counts | pooled_summary(pooled_counts),
    }


def _estimates(task: TaskRows, values: MetricValues, units: Units) -> tuple[dict[str, Estimate], Counts]:
    """Estimates a task's defined metrics. The counts are of all its rows, and too few if the weights leave too few."""
    estimates, counts = {}, []
    versions = {"": np.ones(len(task.labels))} | ({} if task.weights is None else {WEIGHTED: task.weights})
    for prefix, weights in versions.items():
        rows = scored_rows(
            task.target, task.predicted, task.labels, task.threshold, task.users, weights, task.exposures, task.sides
        )
        own_units = units.take(weights > 0)
        counts.append(
            counts_of(own_units, rows.weights, rows.labels if task.target.has_classes else None).beside(
                task.target.counted(rows)
            )
        )
        if not prefix and task.users is not None and task.target.top_k and task.target.can_rank:
            counts[0].sizes.update(counted_users(rows))
        jackknife = Jackknife(rows, own_units)
        for name, metric in task.target.all_metrics.items():
            if (value := values[prefix + name]) is not None:
                estimates[prefix + name] = Estimate(metric, value, jackknife.of_metric(metric))
    return estimates, counts[0].flagged_like(counts)


def _term_of_mean(name: str, task: TaskRows) -> str:
    """Names the task's metric that enters the summary's `name`. A task without weights counts with its plain value."""
    plain = name.removeprefix(WEIGHTED)
    prefix = WEIGHTED if name != plain and task.weights is not None else ""
    return prefix + (task.target.main_metric if plain == "score" else plain)


class _MeanOverTasks:
    """Sums the tasks' spreads as they come, so that memory does not grow with their number."""

    def __init__(self, unit_count: int) -> None:
        self.spreads = MeanOfSpreads(unit_count)
        self.bounds: list[tuple[float, float]] = []
        self.lacks_a_spread = False

    def add(self, estimate: Estimate) -> None:
        self.bounds.append(estimate.metric.bounds)
        if estimate.spread:
            self.spreads.add(estimate.spread)
        else:
            self.lacks_a_spread = True

    def interval(self, value: float | None) -> Interval | None:
        if value is None or self.lacks_a_spread:
            return None
        lowest, highest = np.mean(self.bounds, 0)
        return interval(value, self.spreads.result(), (lowest, highest))
