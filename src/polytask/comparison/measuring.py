"""Measures one model's runs on one set of held-out rows, from their predictions/*.parquet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from polytask.comparison.columns import Column, Directions
from polytask.core.bounds import TOBIT_R2
from polytask.core.metric import Scored
from polytask.core.ranking_metrics import ranking_metrics
from polytask.metrics.evidence import evidence_in, says_of
from polytask.metrics.gains import Sample, auc_sample, mean_sample, metric_sample, mse_sample
from polytask.metrics.scores import Outcome, outcomes, rows_by_task
from polytask.metrics.units import Units, units_of
from polytask.metrics.values import WEIGHTED, all_metrics
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tasks.base import Task


@dataclass(frozen=True)
class Measured:
    """One model's runs on one split. The overall score is the mean of AUC, and of 1 - an error / a constant's error."""

    metrics: dict[str, str]
    tasks: dict[str, Sample | None]
    overall: Sample | None
    asked: dict[Column, Sample | None]  # None also where a metric does not know its rows' influence

    @property
    def overall_metric(self) -> str:
        return WEIGHTED + "score" if any(metric.startswith(WEIGHTED) for metric in self.metrics.values()) else "score"


def measure(
    schema: Schema,
    split: Split,
    frames: Sequence[pd.DataFrame],
    ranking_metric: str | None = None,
    chosen: Mapping[str, Directions] | None = None,
) -> Measured:
    """Scores each seed's frame of predictions. Frames with a column `_fold` are judged as out-of-fold rows.

    `chosen` has further metrics, by target.
    """
    split = _predicted_rows(split, frames[0]["_row"].to_numpy())
    # A fold's labels are left out for a task that it had not learned.
    split = split.with_only_labels(frames[0][[f"{target.name}.label" for target in schema.targets]].notna().to_numpy())
    folds = frames[0]["_fold"].to_numpy() if "_fold" in frames[0] else None
    metrics = {}
    samples = {}
    scales = {}
    evidence = {}
    asked = {}
    units, is_used = units_of(split, out_of_fold=folds is not None), np.zeros(len(split), bool)
    for outcome in outcomes(schema):
        columns = [outcome.name + suffix for suffix in outcome.target.main_columns]
        predictions = [outcome.target.main(frame[columns].to_numpy()) for frame in frames]
        judge = _Judge(schema, split, outcome, predictions, ranking_metric)
        is_used |= judge.counted
        for task, rows in rows_by_task(schema, split, outcome):
            rows = rows[judge.counted[rows]]
            metrics[task] = WEIGHTED + judge.metric if outcome.is_weighted(split) else judge.metric
            scales[task] = 1 / (judge.baseline_on(rows) if outcome.target.name in schema.scales else judge.baseline)
            evidence[task] = judge.evidence
            samples[task] = judge.sample(rows, units.take(rows), None if folds is None else folds[rows])
            for name, lower in (chosen or {}).get(outcome.target.name, {}).items():
                column = Column(task, WEIGHTED * outcome.is_weighted(split) + name, lower)
                asked[column] = samples[task] if name == judge.metric else judge.sample_of(name, rows, units.take(rows))
    if not (defined := {task: sample for task, sample in samples.items() if sample}):
        return Measured(metrics, samples, None, asked)
    says = says_of([evidence[task] for task in defined])
    factors = [scales[task] * say / says.mean() for task, say in zip(defined, says, strict=True)]
    overall = mean_sample(list(defined.values()), factors, units.take(is_used))
    overall.values[:] += np.average([is_error(metrics[task]) for task in defined], weights=says)
    return Measured(metrics, samples, overall, asked)


class _Judge:
    """One outcome's metric. That is the ranking metric that was asked for, if the task has it.

    Else it is the kind's own error if its main metric rests on one, and else AUC or MSE, or for censored labels a metric of their own.
    """

    def __init__(
        self, schema: Schema, split: Split, outcome: Outcome, predictions: Sequence[np.ndarray], asked: str | None
    ) -> None:
        self.target, self.predictions = outcome.target, predictions
        self.labels, self.weights = outcome.labels(schema, split.values), outcome.weights(split)
        self.scorer = outcome.scorer(schema, split)
        self.counted = ~np.isnan(self.labels) & (self.weights > 0)
        self.evidence = evidence_in(self.labels[self.counted], self.weights[self.counted])
        self.own_baseline = own_baseline(self.target)
        self.metric = self.target.loss_metric if self.own_baseline else "auc" if self.target.classes else "mse"
        self.own = None  # the metric, where the plain AUC or MSE will not do
        if self.target.label_shape or self.target.has_bounds:
            self.metric = TOBIT_R2 if self.target.has_bounds else self.target.main_metric
        if self.own_baseline or self.target.label_shape or self.target.has_bounds:
            self.own = self.target.all_metrics[self.metric]
        if asked and self.target.can_rank:
            self.metric, self.own = asked, ranking_metrics(self.target.top_k)[asked]

    @cached_property
    def baseline(self) -> float:
        """The best constant's error on all rows serves every task that shares its target's scale."""
        return self.baseline_on(np.flatnonzero(self.counted))

    def baseline_on(self, rows: np.ndarray) -> float:
        """Returns the best constant's error, by which a task's is divided. For AUC that is 1."""
        if not is_error(self.metric) or not len(rows):
            return 1.0
        return (self.own_baseline or _variance)(self._scored(self.predictions[0], rows)) or 1.0

    def sample(self, rows: np.ndarray, units: Units, folds: np.ndarray | None) -> Sample | None:
        if self.own:
            return metric_sample(self.own, [self._scored(predicted, rows) for predicted in self.predictions], units)
        own, labels, weights = (
            [predicted[rows] for predicted in self.predictions],
            self.labels[rows],
            self.weights[rows],
        )
        if is_error(self.metric):
            return mse_sample(own, labels, units, weights)
        return auc_sample(
            own if folds is None else [ranks_within(chances, folds) for chances in own], labels, units, weights
        )

    def sample_of(self, name: str, rows: np.ndarray, units: Units) -> Sample | None:
        metric = self.target.all_metrics[name]
        seeds = [self._scored(predicted, rows) for predicted in self.predictions]
        return metric_sample(metric, seeds, units) if metric.influence else None

    def _scored(self, predicted: np.ndarray, rows: np.ndarray) -> Scored:
        return self.scorer(predicted[rows], rows)


def offered_metrics(schema: Schema) -> dict[str, Directions]:
    return {
        target.name: {name: own.lower_is_better for name, own in target.all_metrics.items() if own.ideal is None}
        for target in schema.targets
    }


def own_baseline(target: Task) -> Callable[[Scored], float] | None:
    return target.metrics[target.main_metric].baseline


def _predicted_rows(split: Split, ids: np.ndarray) -> Split:
    """Keeps the rows that have a prediction. Folds predict none without a label, and none of the first block of time."""
    if len(ids) == len(split):
        return split
    is_predicted = np.isin(split.ids, ids)
    if is_predicted.sum() > len(ids):  # unlabelled rows from a file of their own, where they have the same positions
        is_predicted &= split.rows.observed.any(1).numpy()
    return split.take(torch.from_numpy(np.flatnonzero(is_predicted)))


def ranks_within(chances: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns each prediction's place in its fold, from 0 to 1.

    A fold with many positives leaves few to train on, and so gets low predictions. Pooled as they are, a cautious
    model would have an AUC below 0.5 on noise, and lose to any model that is noisier.
    """
    by_fold = pd.DataFrame(chances).groupby(folds)
    places = (by_fold.rank() - 0.5) / by_fold.transform("count")
    return np.asarray(places.to_numpy().reshape(chances.shape))


def _variance(rows: Scored) -> float:
    return rows.mean((rows.labels - rows.mean(rows.labels)) ** 2)


def is_error(metric: str) -> bool:
    plain = metric.removeprefix(WEIGHTED)
    return plain in all_metrics() and all_metrics()[plain].lower_is_better
