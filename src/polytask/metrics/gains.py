"""Measures the gain of one model over another, with an interval for both the seeds and the finite set of rows.

Two models' influences are subtracted unit by unit (see `spread`), so what a row, a cluster or a period does to both
cancels. For AUC on independent rows that is DeLong's test (1988), and for MSE the paired t-test. The variance over seeds
is added, and the degrees of freedom are Welch and Satterthwaite's.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from polytask.core.metric import Metric, Scored
from polytask.metrics.counts import Counts, counts_of
from polytask.metrics.intervals import t_quantile
from polytask.metrics.spread import Jackknife, MeanOfSpreads, Spread
from polytask.metrics.units import Units
from polytask.tasks.class_metrics import AUC
from polytask.tasks.regression import Regression

Verdict = Literal["helps", "hurts", "unclear"]
LEAST_FREEDOM = 0.5  # with less, nearly everything rests on one unit


@dataclass(frozen=True)
class Sample:
    """Holds one model's value on one task, signed so that more is better."""

    values: np.ndarray  # per seed
    spread: Spread  # of their mean
    counts: Counts

    @property
    def covers_rows(self) -> bool:
        return bool(len(self.spread.units))


@dataclass(frozen=True)
class Gain:
    gain: float
    ci: tuple[float, float] | None  # None with too few rows to tell a spread
    counts: Counts

    @property
    def verdict(self) -> Verdict:
        return "unclear" if not self.ci or self.ci[0] <= 0 <= self.ci[1] else "helps" if self.gain > 0 else "hurts"


def metric_sample(metric: Metric, seeds: Sequence[Scored], units: Units) -> Sample | None:
    """Measures each seed's rows by a metric that knows their influence. Returns None where it is undefined."""
    first = seeds[0]
    if not len(first.labels) or None in (values := [metric.compute(rows) for rows in seeds]):
        return None
    assert metric.influence
    sign = -1 if metric.lower_is_better else 1
    influence = sign * np.mean([metric.influence(rows) for rows in seeds], 0)
    spread = Jackknife(first, units).of_influence(influence, metric.rests_on_events)
    counts = counts_of(units, first.weights, first.labels if metric.rests_on_events else None)
    return Sample(sign * np.array(values), spread, counts)


def seeds_sample(values: np.ndarray) -> Sample:
    """Takes values of which only the variation over seeds is known."""
    return Sample(values, Spread(np.zeros(0, int), np.zeros(0), math.inf, math.inf), Counts({}, frozenset()))


def auc_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, units: Units, weights: np.ndarray | None = None
) -> Sample | None:
    """Takes each seed's probabilities, [n] or [n, classes], and positive weights."""
    return metric_sample(AUC, _seeds(predictions, labels.astype(int), weights), units)


def mse_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, units: Units, weights: np.ndarray | None = None
) -> Sample | None:
    return metric_sample(Regression.metrics["mse"], _seeds(predictions, labels, weights), units)


def _seeds(predictions: Sequence[np.ndarray], labels: np.ndarray, weights: np.ndarray | None) -> list[Scored]:
    weights = np.ones(len(labels)) if weights is None else weights
    return [Scored(None, predicted, labels, weights) for predicted in predictions]


def mean_sample(samples: Sequence[Sample], scales: Sequence[float], units: Units) -> Sample:
    """Averages tasks' metrics, each times its scale. `units` are those of the rows that any of them uses."""
    spreads = MeanOfSpreads(units.of_row.max() + 1)
    for sample, scale in zip(samples, scales, strict=True):
        spreads.add(sample.spread, scale)
    values = np.mean([scale * sample.values for sample, scale in zip(samples, scales, strict=True)], 0)
    return Sample(values, spreads.result(), counts_of(units).flagged_like(sample.counts for sample in samples))


def gain_over(baseline: Sample, model: Sample) -> Gain:
    """Compares two samples, which must be of the same rows."""
    gain = float(model.values.mean() - baseline.values.mean())
    if model.spread.freedom < LEAST_FREEDOM:
        return Gain(gain, None, model.counts)
    parts = [(np.sum((model.spread.influence - baseline.spread.influence) ** 2), model.spread.freedom)]
    for by_seed in (baseline.values, model.values):
        if len(by_seed) > 1:
            parts.append((by_seed.var(ddof=1) / len(by_seed), len(by_seed) - 1))
    if not (variance := sum(part for part, _ in parts)):
        ci = None if abs(gain) > 1e-15 else (0.0, 0.0)  # a gain with no spread has too few rows behind it
        return Gain(gain, ci, model.counts)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    reach = t_quantile(freedom) * float(np.sqrt(variance))
    return Gain(gain, (gain - reach, gain + reach), model.counts)


def relative_gain(metrics: Sequence[tuple[str, Sample | None, Sample | None]]) -> Gain | None:
    """Computes Δm, the mean over tasks of (model - baseline) / |baseline| (Maninis et al. 2019).

    It takes a task's name with the baseline's sample and the model's, for each metric. A task's metrics are averaged
    first, and one whose baseline is 0 is left out. The interval is that of the linear approximation, in which a change
    of the baseline's value counts model / baseline times as much as one of the model's.
    """
    usable = [(task, theirs, ours) for task, theirs, ours in metrics if theirs and ours and theirs.values.mean()]
    if not usable:
        return None
    tasks, baselines, models = zip(*usable, strict=True)
    sizes = Counter(tasks)
    before, after = (np.array([sample.values.mean() for sample in samples]) for samples in (baselines, models))
    slopes = np.array([1 / sizes[task] / len(sizes) for task in tasks]) / np.abs(before)
    gain = float(slopes @ (after - before))
    linear = gain_over(_weighted_sum(baselines, slopes * after / before), _weighted_sum(models, slopes))
    has_spread = linear.ci and (linear.ci[0] < linear.ci[1] or not gain)
    return replace(
        linear, gain=gain, ci=(gain + linear.ci[0], gain + linear.ci[1]) if linear.ci and has_spread else None
    )


def _weighted_sum(samples: Sequence[Sample], weights: np.ndarray) -> Sample:
    """Sums the samples' deviations from their means."""
    total = seeds_sample(weights @ np.array([sample.values - sample.values.mean() for sample in samples]))
    known = [(sample.spread, weight) for sample, weight in zip(samples, weights, strict=True) if sample.covers_rows]
    if not known:
        return total
    spreads = MeanOfSpreads(max(spread.units.max() for spread, _ in known) + 1)
    for spread, weight in known:
        spreads.add(spread, weight * len(known))
    return replace(total, spread=spreads.result())
