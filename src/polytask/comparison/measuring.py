"""One model's runs on one set of held-out rows, from their predictions/*.parquet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import torch

from polytask.data.dataset import Split
from polytask.metrics.gains import Sample, auc_sample, mean_sample, mse_sample
from polytask.metrics.scores import outcomes, rows_by_task
from polytask.metrics.units import units_of
from polytask.metrics.values import WEIGHTED
from polytask.schema import Schema


@dataclass(frozen=True)
class Measured:
    """One model's runs on one split. The overall score is the mean of AUC and 1 - MSE / the label's variance."""

    metrics: dict[str, str]
    tasks: dict[str, Sample | None]
    overall: Sample | None

    @property
    def overall_metric(self) -> str:
        return WEIGHTED + "score" if any(each.startswith(WEIGHTED) for each in self.metrics.values()) else "score"


def measure(schema: Schema, split: Split, files: Sequence[Path]) -> Measured:
    frames = [pd.read_parquet(file) for file in files]
    split = _predicted_rows(split, frames[0]["_row"].to_numpy())
    folds = frames[0]["_fold"].to_numpy() if files[0].stem == "cv" else None
    metrics = {}
    samples = {}
    scales = {}
    units, is_used = units_of(split, out_of_fold=folds is not None), np.zeros(len(split), bool)
    for outcome in outcomes(schema):
        name, target = outcome.name, outcome.target
        labels = outcome.labels(schema, split.values)
        weights = outcome.weights(split)
        columns = [name + suffix for suffix in target.main_columns]
        predictions = [target.main(frame[columns].to_numpy()) for frame in frames]
        counted = ~np.isnan(labels) & (weights > 0)
        metric, sample = ("auc", auc_sample) if target.classes else ("mse", mse_sample)
        variance = 1.0 if target.classes or not counted.any() else _variance(labels[counted], weights[counted]) or 1.0
        is_used |= counted
        for task, rows in rows_by_task(schema, split, outcome):
            rows = rows[counted[rows]]
            metrics[task] = WEIGHTED + metric if outcome.is_weighted(split) else metric
            scales[task] = 1 / variance
            own = [each[rows] for each in predictions]
            if folds is not None and target.classes:
                own = [ranks_within(each, folds[rows]) for each in own]
            samples[task] = sample(own, labels[rows], units.take(rows), weights[rows])
    if not (defined := {task: each for task, each in samples.items() if each}):
        return Measured(metrics, samples, None)
    overall = mean_sample(list(defined.values()), [scales[task] for task in defined], units.take(is_used))
    overall.values[:] += fmean(is_error(metrics[task]) for task in defined)
    return Measured(metrics, samples, overall)


def _predicted_rows(split: Split, ids: np.ndarray) -> Split:
    """Folds predict no row without a label, and none of the first block of time."""
    if len(ids) == len(split):
        return split
    is_predicted = np.isin(split.ids, ids)
    if is_predicted.sum() > len(ids):  # unlabelled rows from a file of their own, where they have the same positions
        is_predicted &= split.rows.observed.any(1).numpy()
    return split.take(torch.from_numpy(np.flatnonzero(is_predicted)))


def ranks_within(chances: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each prediction's place in its fold, from 0 to 1.

    A fold with many positives leaves few to train on, and so gets low predictions. Pooled as they are, a cautious
    model would have an AUC below 0.5 on noise, and lose to any model that is noisier.
    """
    by_fold = pd.DataFrame(chances).groupby(folds)
    places = (by_fold.rank() - 0.5) / by_fold.transform("count")
    return np.asarray(places.to_numpy().reshape(chances.shape))


def _variance(labels: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights))


def is_error(metric: str) -> bool:
    return metric.removeprefix(WEIGHTED) == "mse"
