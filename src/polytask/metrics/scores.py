"""Computes every task's metrics on one split, and their summary."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.bounds import noise_of
from polytask.core.metric import Scored, Threshold, threshold_of
from polytask.core.ranking_metrics import is_ranking_metric
from polytask.metrics.evidence import evidence_in, steady_mean
from polytask.metrics.values import (
    LOSS,
    WEIGHTED,
    MetricValues,
    all_metrics,
    has_weights,
    main_value,
    plain_main_value,
    scored_rows,
    selection_value,
    task_metrics,
    with_weights,
)
from polytask.nn.exposure import exposure_of
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tasks.base import Task

JOINT = ".joint"
WEIGHT_COLUMN = ".label_weight"  # after a task's name, in predictions/*.parquet


@dataclass(frozen=True)
class Outcome:
    """Stands for one column of predictions: a target, or a funnel's product up to it."""

    target: Task
    index: int
    suffix: str = ""

    @property
    def name(self) -> str:
        return self.target.name + self.suffix

    @property
    def metrics(self) -> list[str]:
        return list(self.target.all_metrics)

    def task_names(self, schema: Schema) -> list[str]:
        """Names its one task, or one per value of the task column."""
        return [schema.task_name(self.target.name, group) + self.suffix for group in schema.groups] or [self.name]

    def outputs(self, schema: Schema, predictions: Any) -> Any:
        """Picks this outcome's part [N, width] of predictions [N, O], an array or a tensor."""
        own = predictions[:, schema.offsets[self.index] : schema.offsets[self.index + 1]]
        if not self.suffix:
            return own
        earlier = [schema.offsets[step] for step in schema.chains[self.index][:-1]]
        return predictions[:, earlier].prod(1)[:, None] * own

    def predicted(self, schema: Schema, predictions: Any) -> Any:
        """Picks the columns of `outputs` that are scored and exported."""
        return self.target.main(self.outputs(schema, predictions))

    def labels(self, schema: Schema, values: np.ndarray) -> np.ndarray:
        if self.suffix:  # a row that stopped at any step never reached this one
            return np.where((values[:, schema.chains[self.index]] == 0).any(1), 0, values[:, self.index])
        return values[:, self.index]

    def whole_labels(self, schema: Schema, split: Split) -> np.ndarray:
        """Returns the labels as a metric gets them, in their `label_shape`."""
        if not self.target.label_shape:
            return self.labels(schema, split.values)
        if split.rows.qualifiers is None:
            return split.rows.shaped_labels[self.index].numpy()
        return np.column_stack([split.values[:, self.index], split.rows.qualifiers[:, self.index]])

    def sides(self, split: Split) -> np.ndarray | None:
        """Returns the labels' sides, if any of them is a bound."""
        qualifiers = split.rows.qualifiers
        has_bounds = qualifiers is not None and self.target.takes_bounds and qualifiers[:, self.index].any()
        return qualifiers[:, self.index].numpy() if qualifiers is not None and has_bounds else None

    def filled_labels(
        self, schema: Schema, split: Split, predicted: np.ndarray, fill: Callable[..., Tensor]
    ) -> np.ndarray:
        """Returns the labels with a number in place of each bound. `fill` is `expected` or `drawn`, of core/bounds.py."""
        labels, sides = self.labels(schema, split.values).copy(), self.sides(split)
        if sides is None:
            return labels
        for _, rows in (
            rows_by_task(schema, split, self) if self.target.name in schema.scales else [("", ~np.isnan(labels))]
        ):
            guesses, given, signs = (torch.from_numpy(values[rows]) for values in (predicted, labels, sides))
            scale = float((given - guesses).abs().mean().nan_to_num()) or self.target.scale
            labels[rows] = fill(guesses, given, signs, noise_of(guesses, given, signs, scale))
        return labels

    def scorer(self, schema: Schema, split: Split) -> Callable[[np.ndarray, np.ndarray], Scored]:
        """Returns a function from some rows' predictions, and their positions, to what a metric gets."""
        labels, weights = self.whole_labels(schema, split), self.weights(split)
        extras = (split.users, self.exposures(schema, split), self.sides(split))

        def scored(predicted: np.ndarray, rows: np.ndarray) -> Scored:
            users, exposures, sides = (None if values is None else values[rows] for values in extras)
            return scored_rows(self.target, predicted, labels[rows], 0.5, users, weights[rows], exposures, sides)

        return scored

    def is_pooled(self, schema: Schema) -> bool:
        """Says whether a task column makes tasks of it, and those are alike enough in size to be scored together."""
        return bool(schema.groups) and self.target.name not in schema.scales

    def weights(self, split: Split) -> np.ndarray:
        return split.rows.weights[:, self.index].double().numpy()

    def exposures(self, schema: Schema, split: Split) -> np.ndarray | None:
        exposures = exposure_of(schema, split.rows.inputs, self.index)
        return None if exposures is None else exposures.double().numpy()

    def is_weighted(self, split: Split) -> bool:
        return bool((split.rows.weights[:, self.index] != 1).any())


def outcomes(schema: Schema) -> list[Outcome]:
    return [
        Outcome(target, index, suffix)
        for index, target in enumerate(schema.targets)
        for suffix in (("", JOINT) if target.given else ("",))
    ]


def target_outcomes(schema: Schema) -> list[Outcome]:
    """Lists the outcomes without the funnels' products."""
    return [Outcome(target, index) for index, target in enumerate(schema.targets)]


def weight_columns(schema: Schema, split: Split) -> dict[str, np.ndarray]:
    """Returns the weights that the weighted metrics need, beside the predictions and the labels."""
    return {
        outcome.name + WEIGHT_COLUMN: outcome.weights(split)
        for outcome in outcomes(schema)
        if outcome.is_weighted(split)
    }


def rows_by_task(schema: Schema, split: Split, outcome: Outcome) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and the labelled rows of each of an outcome's tasks."""
    labelled = np.flatnonzero(~np.isnan(outcome.labels(schema, split.values)))
    group = split.rows.inputs.group.numpy()[labelled]
    ends = np.bincount(group, minlength=schema.group_count).cumsum()
    return zip(outcome.task_names(schema), np.split(labelled[np.argsort(group, kind="stable")], ends), strict=False)


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


@dataclass(frozen=True)
class Scores:
    tasks: dict[str, MetricValues]
    pooled: dict[str, MetricValues]  # with a task column: each target over all rows, unless its tasks differ in size
    evidence: dict[str, float] = field(default_factory=dict)  # by task, as `evidence_in` gives it

    def steady_mean(self, values: Mapping[str, float | None]) -> float | None:
        """Averages a value by task, so that a task with few labels counts less. Models are chosen by it."""
        defined = {task: value for task, value in values.items() if value is not None}
        return steady_mean(list(defined.values()), [self.evidence.get(task, math.inf) for task in defined])

    @property
    def selection_score(self) -> float | None:
        return self.steady_mean({task: selection_value(own) for task, own in self.tasks.items()})

    @property
    def overall(self) -> MetricValues:
        """Gives `score` and, if any task has weights, `weighted_score`."""
        tasks = self.tasks.values()
        found = {"score": mean(map(plain_main_value, tasks))}
        if any(map(has_weights, tasks)):
            found[WEIGHTED + "score"] = mean(map(main_value, tasks))
        return found

    @property
    def summary(self) -> dict[str, Any]:
        """Averages and sums over tasks. In weighted figures, a task without weights counts with its plain value."""
        tasks = self.tasks.values()
        names = [*all_metrics(), *filter(is_ranking_metric, dict.fromkeys(name for task in tasks for name in task))]
        columns = {name: [task[name] for task in tasks if name in task] for name in names}
        for name in names:
            if any(WEIGHTED + name in task for task in tasks):
                columns[WEIGHTED + name] = [with_weights(task)[name] for task in tasks if name in task]
        means = {name: mean(column) for name, column in columns.items() if column}
        sums = {name: value and sum(filter(None, columns[name])) for name, value in means.items()}
        return {**self.overall, "mean": means, "mcv": sums} | pooled_summary(self.pooled)

    def of_target(self, schema: Schema, target: Task) -> list[MetricValues]:
        """Returns a target's metrics over all its rows or, where its tasks differ in size, those of each task."""
        if target.name in self.pooled:
            return [self.pooled[target.name]]
        return [self.tasks[name] for name in Outcome(target, 0).task_names(schema)]

    def loss(self, task: Task) -> float | None:
        """Returns the metric that matches the task's loss, weighted if it has weights, in the scaled label's units."""
        own = with_weights(self.tasks[task.name])
        if LOSS in own:
            return own[LOSS]
        return None if (loss := own[task.loss_metric]) is None else loss / task.scale**2

    def of(self, names: Collection[str]) -> "Scores":
        """Keeps only the named tasks, with their funnel products."""
        chosen = {*names, *(name + JOINT for name in names)}
        return replace(self, tasks={name: task for name, task in self.tasks.items() if name in chosen})


def pooled_summary(by_target: Mapping[str, Any]) -> dict[str, Any]:
    """Builds a summary's `pooled` entry, if it has one. A single target is not named."""
    if not by_target:
        return {}
    return {"pooled": next(iter(by_target.values())) if len(by_target) == 1 else by_target}


@dataclass(frozen=True)
class TaskRows:
    """Holds the labelled rows of one task or, pooled, of all the tasks that a task column makes of one target."""

    name: str
    is_pooled: bool
    target: Task
    threshold: Threshold
    positions: np.ndarray  # in the split
    predicted: np.ndarray
    labels: np.ndarray
    users: np.ndarray | None
    weights: np.ndarray | None
    exposures: np.ndarray | None
    sides: np.ndarray | None


def task_rows(
    schema: Schema, predictions: np.ndarray, split: Split, thresholds: Mapping[str, Threshold] | None = None
) -> Iterator[TaskRows]:
    for outcome in outcomes(schema):
        predicted = outcome.predicted(schema, predictions)
        labels = outcome.labels(schema, split.values)
        threshold = (thresholds or {}).get(outcome.name, 0.5)
        weights = outcome.weights(split) if outcome.is_weighted(split) else None
        exposures, sides = outcome.exposures(schema, split), outcome.sides(split)
        parts = [(name, False, rows) for name, rows in rows_by_task(schema, split, outcome)]
        if outcome.is_pooled(schema):
            parts.append((outcome.name, True, np.flatnonzero(~np.isnan(labels))))
        labels = outcome.whole_labels(schema, split)
        for name, is_pooled, rows in parts:
            extras = (None if values is None else values[rows] for values in (split.users, weights, exposures, sides))
            own = threshold_of(threshold, rows)
            yield TaskRows(name, is_pooled, outcome.target, own, rows, predicted[rows], labels[rows], *extras)


def score(
    schema: Schema,
    predictions: np.ndarray,
    split: Split,
    thresholds: Mapping[str, Threshold] | None = None,
    only: Collection[str] | None = None,
) -> Scores:
    """Scores predictions [N, O]. `only` names the metrics to compute, where not all are needed."""
    scores = Scores({}, {})
    for task in task_rows(schema, predictions, split, thresholds):
        values = task_metrics(
            task.target,
            task.predicted,
            task.labels,
            task.threshold,
            task.users,
            task.weights,
            only,
            task.exposures,
            task.sides,
        )
        (scores.pooled if task.is_pooled else scores.tasks)[task.name] = values
        scores.evidence[task.name] = evidence_in(task.labels, task.weights)
    return scores
