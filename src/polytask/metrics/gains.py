"""The gain of one model over another, with an interval for both the seeds and the finite set of rows.

A metric is close to a sum over rows of each row's influence. Two models' influences are subtracted row by row, so
what the rows do to both cancels; for AUC that is DeLong's test (1988). The variance over seeds is added, and the
degrees of freedom are Welch and Satterthwaite's. A row's weight scales its influence: a heavy row is still one draw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from polytask.core.weighted_metrics import effective_rows, share_below

Verdict = Literal["helps", "hurts", "unclear"]
LEVEL = 0.95


@dataclass(frozen=True)
class Sample:
    """One model's value on one task, signed so that more is better."""

    values: np.ndarray  # per seed
    rows: np.ndarray  # their positions in the split
    influence: np.ndarray  # per row, as the mean over seeds; its sum of squares is the variance
    freedom: int


@dataclass(frozen=True)
class Gain:
    gain: float
    ci: tuple[float, float] | None  # None with too few rows to tell a spread

    @property
    def verdict(self) -> Verdict:
        return "unclear" if not self.ci or self.ci[0] <= 0 <= self.ci[1] else "helps" if self.gain > 0 else "hurts"


def _about_mean(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each part's influence on their weighted mean, with Bessel's correction for the effective number of rows."""
    rows = len(parts)
    deviations = weights / weights.mean() * (parts - np.average(parts, weights=weights))
    return np.asarray(deviations / np.sqrt(rows * max(rows - rows / effective_rows(weights), 1)))


def _freedom(weights: np.ndarray) -> int:
    return round(effective_rows(weights)) - 1


def _auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    beaten = share_below(scores[positive], scores[~positive], weights[~positive])
    beating = share_below(scores[~positive], scores[positive], weights[positive])
    influence = np.empty(len(scores))
    influence[positive] = _about_mean(beaten, weights[positive])
    influence[~positive] = -_about_mean(beating, weights[~positive])
    return float(np.average(beaten, weights=weights[positive])), influence


def auc_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
) -> Sample | None:
    """From each seed's probabilities, [n] or [n, classes], and positive weights. None where the rows have one class."""
    weights = np.ones(len(labels)) if weights is None else weights
    classes = np.unique(labels.astype(int))
    if len(classes) < 2:
        return None
    found = [
        [_auc(p, labels == 1, weights)] if p.ndim == 1 else [_auc(p[:, c], labels == c, weights) for c in classes]
        for p in predictions
    ]
    values = np.array([np.mean([auc for auc, _ in seed]) for seed in found])
    freedom = sorted(_freedom(weights[labels == c]) for c in classes)[-2]
    return Sample(values, rows, np.mean([each for seed in found for _, each in seed], 0), freedom)


def mse_sample(
    predictions: Sequence[np.ndarray], labels: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
) -> Sample | None:
    if not len(labels):
        return None
    weights = np.ones(len(labels)) if weights is None else weights
    scores = -((np.array(predictions) - labels) ** 2)
    return Sample(np.average(scores, 1, weights), rows, _about_mean(scores.mean(0), weights), _freedom(weights))


def combined(samples: Sequence[Sample], weights: Sequence[float]) -> Sample:
    """A weighted sum of tasks' metrics. A row that several tasks use counts once, with all its influence."""
    pairs = list(zip(samples, weights, strict=True))
    influence = np.bincount(
        np.concatenate([s.rows for s in samples]), np.concatenate([w * s.influence for s, w in pairs])
    )
    apart = len(np.unique(np.concatenate([s.rows for s in samples]))) == sum(len(s.rows) for s in samples)
    freedom = sum(s.freedom for s in samples) if apart else max(s.freedom for s in samples)
    return Sample(np.sum([w * s.values for s, w in pairs], 0), np.arange(len(influence)), influence, freedom)


def gain_over(baseline: Sample, model: Sample) -> Gain:
    gain = float(model.values.mean() - baseline.values.mean())
    if not model.freedom:
        return Gain(gain, None)
    parts = [(np.sum((model.influence - baseline.influence) ** 2), model.freedom)]
    parts += [(s.values.var(ddof=1) / len(s.values), len(s.values) - 1) for s in (baseline, model) if len(s.values) > 1]
    if not (variance := sum(part for part, _ in parts)):
        return Gain(gain, None if gain else (0.0, 0.0))  # a gain with no spread at all has too few rows behind it
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
    reach = float(stats.t.ppf((1 + LEVEL) / 2, freedom) * np.sqrt(variance))
    return Gain(gain, (gain - reach, gain + reach))
