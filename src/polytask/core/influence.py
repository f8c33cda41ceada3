"""Computes each row's influence on a weighted metric: its weight times the metric's derivative by that weight.

Leaving out a few rows lowers the metric by about the sum of their influences. Over all rows the sum is 0.
"""

import numpy as np

from polytask.core import weighted_metrics as weighted


def on_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = weights / weights.sum()
    return np.asarray(shares * (values - shares @ values))


def on_ratio(above: np.ndarray, below: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Computes the influence on the weighted sum of `above` divided by that of `below`."""
    total = weights @ below
    return np.asarray(weights * (above - (weights @ above) / total * below) / total)


def on_auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Treats AUC as the mean, over either class, of each row's place among the other (DeLong and others 1988)."""
    influence = np.empty(len(scores))
    for own, sign in ((positive, 1), (~positive, -1)):
        places = weighted.share_below(scores[own], scores[~own], weights[~own])
        influence[own] = sign * on_mean(places, weights[own])
    return influence


def on_average_precision(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A positive row brings the precision at its own score, and any row changes the precision at those up to its own."""
    curve = weighted.precision_recall(scores, positive, weights)
    steps = -np.diff(curve.recall, append=0)
    through_own = on_ratio(positive * curve.precision[curve.cut_of_row], positive, weights)
    as_hit = np.cumsum(steps / curve.flagged)[curve.cut_of_row]
    as_flagged = np.cumsum(steps * curve.precision / curve.flagged)[curve.cut_of_row]
    return np.asarray(through_own + weights * (positive * as_hit - as_flagged))


def on_f1(decided: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return on_ratio(2.0 * (decided & positive), 1.0 * decided + positive, weights)


def on_calibration_error(chances: np.ndarray, came_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    bins, gaps = weighted.calibration_bins(chances), chances - came_true
    directions = np.sign(np.bincount(bins, weights * gaps))
    return on_mean(directions[bins] * gaps, weights)
