"""The gain of one model over another, with an interval for both the seeds and the finite set of rows.

Two models' influences are subtracted unit by unit (see `spread`), so what a row, a group or a block of time does to both
cancels. For AUC on independent rows that is DeLong's test (1988), and for MSE the paired t-test. The variance over seeds
is added, and the degrees of freedom are Welch and Satterthwaite's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from polytask.core import influence
from polytask.core import weighted_metrics as weighted
from polytask.core.metric import Metric, Scored
from polytask.metrics.counts import Counts, counts_of
from polytask.metrics.intervals import t_quantile
from polytask.metrics.spread import Jackknife, MeanOfSpreads, Spread
from polytask.metrics.units import Units

Verdict = Literal["helps", "hurts", "unclear"]
LEAST_FREEDOM = 0.5  # with less, nearly everything rests on one unit


@dataclass(frozen=True)
class Sample:
    """One model's value on one task, signed so that more is better."""

    values: np.ndarray  # per seed
    spread: Spread  # of their mean
    counts: Counts


@dataclass(frozen=True)
class Gain:
    gain: float
    ci: tuple[float, float] | None  # None with too few rows to tell a spread
    counts: Counts

    @property
    def verdict(self) -> Verdict:
        return "unclear" if not self.ci or self.ci[0] <= 0 <= self.ci[1] else "helps" if self.gain > 0 else "hurts"


def auc_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, units: Units, weights: np.ndarray | None = None
) -> Sample | None:
    """From each seed's probabilities, [n] or [n, classes], and positive weights. None where the rows have one class."""
    weights = np.ones(len(labels)) if weights is None else weights
    labels = labels.astype(int)
    if len(np.unique(labels)) < 2:
        return None
    values, influences = zip(*(_auc(chances, labels, weights) for chances in predictions), strict=True)
    jackknife = Jackknife(Scored(None, predictions[0], labels, weights), units)
    spread = jackknife.of_influence(np.mean(influences, 0), rests_on_events=True)
    return Sample(np.array(values), spread, counts_of(units, weights, labels))


def _auc(chances: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Its value, and each row's influence."""
    if chances.ndim == 1:
        return weighted.auc(chances, labels == 1, weights), influence.on_auc(chances, labels == 1, weights)
    value = weighted.one_against_rest(weighted.auc, chances, labels, weights)
    return value, influence.on_macro_average(influence.on_auc, chances, labels, weights)


def mse_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, units: Units, weights: np.ndarray | None = None
) -> Sample | None:
    if not len(labels):
        return None
    weights = np.ones(len(labels)) if weights is None else weights
    scores = -((np.array(predictions) - labels) ** 2)
    jackknife = Jackknife(Scored(None, predictions[0], labels, weights), units)
    spread = jackknife.of_influence(influence.on_mean(scores.mean(0), weights))
    return Sample(np.average(scores, 1, weights), spread, counts_of(units, weights))


def metric_sample(metric: Metric, seeds: Sequence[Scored], units: Units) -> Sample | None:
    """Of a metric that knows each row's influence."""
    if not len(seeds[0].labels) or None in (values := [metric.compute(rows) for rows in seeds]):
        return None
    assert metric.influence
    sign = -1 if metric.lower_is_better else 1
    spread = Jackknife(seeds[0], units).of_influence(sign * np.mean([metric.influence(rows) for rows in seeds], 0))
    return Sample(sign * np.array(values), spread, counts_of(units, seeds[0].weights))


def mean_sample(samples: Sequence[Sample], scales: Sequence[float], units: Units) -> Sample:
    """The mean of tasks' metrics, each times its scale. `units` are those of the rows that any of them uses."""
    spreads = MeanOfSpreads(units.of_row.max() + 1)
    for sample, scale in zip(samples, scales, strict=True):
        spreads.add(sample.spread, scale)
    values = np.mean([scale * sample.values for sample, scale in zip(samples, scales, strict=True)], 0)
    return Sample(values, spreads.result(), counts_of(units).flagged_like(sample.counts for sample in samples))


def gain_over(baseline: Sample, model: Sample) -> Gain:
    """The two are samples of the same rows."""
    gain = float(model.values.mean() - baseline.values.mean())
    if model.spread.freedom < LEAST_FREEDOM:
        return Gain(gain, None, model.counts)
    parts = [(np.sum((model.spread.influence - baseline.spread.influence) ** 2), model.spread.freedom)]
    parts += [(s.values.var(ddof=1) / len(s.values), len(s.values) - 1) for s in (baseline, model) if len(s.values) > 1]
    if not (variance := sum(part for part, _ in parts)):
        ci = None if gain else (0.0, 0.0)  # a gain with no spread has too few rows behind it
        return Gain(gain, ci, model.counts)
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    reach = t_quantile(freedom) * float(np.sqrt(variance))
    return Gain(gain, (gain - reach, gain + reach), model.counts)
