"""Holds what the kinds with a log link share, and the metrics for labels that are never negative."""

import math

import numpy as np
from torch import Tensor

from polytask.core import influence
from polytask.core.metric import Metric, Scored
from polytask.core.weighted_metrics import share_below

STEEPEST = 30.0  # the log from which `tame_exp` goes on as a straight line
LEAST_MEAN = 1e-100  # under a prediction in a deviance


def tame_exp(x: Tensor) -> Tensor:
    """Computes exp(x) up to `STEEPEST`. Past that it stays finite in float32, and keeps a slope."""
    held = x.clamp_max(STEEPEST)
    return held.exp() * (1 + (x - held))


def _total_ratio(rows: Scored) -> float | None:
    return rows.mean(rows.by_column[:, 0]) / rows.mean(rows.labels) if rows.labels.any() else None


def _gini(rows: Scored) -> float | None:
    """Divides the area between the diagonal and the Lorenz curve by that of a perfect order. Ties count half."""

    def area(scores: np.ndarray) -> float:
        return rows.mean(rows.labels * (share_below(scores, scores, rows.weights) - 0.5))

    return area(rows.by_column[:, 0]) / area(rows.labels) if rows.varied else None


TOTAL_RATIO = Metric(
    _total_ratio,
    bounds=(0, math.inf),
    ideal=1,
    influence=lambda rows: influence.on_ratio(rows.by_column[:, 0], rows.labels, rows.weights),
)
GINI = Metric(_gini, bounds=(-1, 1))
