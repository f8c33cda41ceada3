"""Computes metrics of weighted rows. Weight 2 is the row twice, 0 is no row, and a common factor changes nothing.

`positive` is a boolean array. A function that compares two classes needs some weight on both.
"""

from typing import NamedTuple

import numpy as np

CALIBRATION_BINS = 15


def effective_rows(weights: np.ndarray) -> float:
    """Counts how many equally weighted rows would give a mean of the same precision (Kish's sample size)."""
    if not weights.any():
        return 0.0
    shares = weights / weights.max()
    return float(shares.sum() / np.square(shares).sum() * shares.sum())


def share_below(scores: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Gives each of `scores` the weighted share of `others` that are lower. A tie counts half."""
    order = np.argsort(others)
    ranked, running = others[order], np.append(0, weights[order].cumsum())
    lower, not_higher = (running[np.searchsorted(ranked, scores, side)] for side in ("left", "right"))
    return np.asarray((lower + not_higher) / 2 / running[-1])


def auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    beaten = share_below(scores[positive], scores[~positive], weights[~positive])
    return float(np.average(beaten, weights=weights[positive]))


class PrecisionRecall(NamedTuple):
    """Holds the curve, with a threshold at each distinct score."""

    cuts: np.ndarray  # the scores, in rising order
    precision: np.ndarray
    recall: np.ndarray
    flagged: np.ndarray  # the weight of the rows that reach it
    cut_of_row: np.ndarray  # [N]


def precision_recall(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> PrecisionRecall:
    cuts, at = np.unique(scores, return_inverse=True)
    hits, flagged = (np.bincount(at, values)[::-1].cumsum()[::-1] for values in (weights * positive, weights))
    return PrecisionRecall(cuts, hits / flagged, hits / hits[0], flagged, at)


def average_precision(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    curve = precision_recall(scores, positive, weights)
    return float(curve.precision @ -np.diff(curve.recall, append=0))


def best_threshold(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """Finds the threshold with the best F1, halfway between two neighbouring scores. With one class it is 0.5."""
    scores, positive, weights = (values[weights > 0] for values in (scores, positive, weights))
    if positive.all() or not positive.any():
        return 0.5
    cuts, precision, recall, *_ = precision_recall(scores, positive, weights)
    precision, recall = precision.astype(np.float32), recall.astype(np.float32)  # settles ties as torchmetrics does
    best = int(np.argmax(precision * recall / (precision + recall).clip(1e-30)))
    return float(cuts[best] + (cuts[best - 1] if best else 0)) / 2


def f1(decided: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    return float(2 * weights[decided & positive].sum() / (weights[decided].sum() + weights[positive].sum()))


def calibration_bins(chances: np.ndarray) -> np.ndarray:
    return np.digitize(chances, np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1])


def calibration_error(chances: np.ndarray, came_true: np.ndarray, weights: np.ndarray) -> float:
    gaps = np.bincount(calibration_bins(chances), weights * (chances - came_true))
    return float(np.abs(gaps).sum() / weights.sum())


def group_auc(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, users: np.ndarray) -> float | None:
    """Averages the AUC of the users who have both classes, each weighted by the sum of their rows' weights."""
    known = np.flatnonzero(users >= 0)
    if not len(known):
        return None
    order = known[np.lexsort((scores[known], users[known]))]
    scores, positive, weights, users = (values[order] for values in (scores, positive, weights, users))
    starts_user = np.diff(users, prepend=-1) != 0
    starts_tie = starts_user | (np.diff(scores, prepend=scores[0]) != 0)  # a tie: one user's rows with one score
    tie_of_row, user_of_tie = starts_tie.cumsum() - 1, starts_user[starts_tie].cumsum() - 1
    yes, no = np.bincount(tie_of_row, weights * positive), np.bincount(tie_of_row, weights * ~positive)
    all_yes, all_no = np.bincount(user_of_tie, yes), np.bincount(user_of_tie, no)
    has_both = (all_yes > 0) & (all_no > 0)
    if not has_both.any():
        return None
    no_share = no / np.where(has_both, all_no, np.inf)[user_of_tie]  # sums to 1 for each user who has both
    earlier_users = (has_both.cumsum() - has_both)[user_of_tie]
    beaten = (no_share.cumsum() - earlier_users - no_share / 2).clip(0, 1)
    aucs = np.bincount(user_of_tie, yes * beaten)[has_both] / all_yes[has_both]
    return float(np.average(aucs, weights=(all_yes + all_no)[has_both]))
