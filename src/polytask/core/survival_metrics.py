"""Judges predicted risks against times that may be censored. Of two rows with one time, an event comes first.

`causes` is 0 for a censored row, and else the number of its event.
"""

from typing import NamedTuple

import numpy as np


class Pairs(NamedTuple):
    """Holds for each row its weight times that of the rows it can be compared with, and of those in the right order."""

    comparable: np.ndarray
    concordant: np.ndarray  # a tie in risk counts half

    @property
    def concordance(self) -> float | None:
        return float(self.concordant.sum() / total) if (total := self.comparable.sum()) else None

    @property
    def influence(self) -> np.ndarray:
        return np.asarray(2 * (self.concordant - (self.concordance or 0) * self.comparable) / self.comparable.sum())


def pairs(risks: np.ndarray, times: np.ndarray, is_event: np.ndarray, weights: np.ndarray) -> Pairs:
    """Counts Harrell's pairs, an event and a row that outlasted it, without listing them."""
    order = 2 * np.unique(times, return_inverse=True)[1] + ~is_event
    ranks, of_events = np.unique(risks, return_inverse=True)[1], weights * is_event
    as_earlier = of_events * _later_and_lower(order, ranks, weights)
    as_later = weights * _later_and_lower(order.max() - order, ranks.max() - ranks, of_events)
    return Pairs(*(as_earlier + as_later))


def _later_and_lower(order: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sums for each row the weights of the later ones, and of those that also have a lower rank, as [2, N].

    A lower rank has the same leading bits, and then 0 for a 1. So it takes one sort for each bit.
    """
    span = int(order.max()) + 1

    def later_among(groups: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        keys = groups * span + order
        by_key = keys.argsort()
        first, last = (np.searchsorted(keys[by_key], wanted * span + end, "right") for end in (order, span - 1))
        running = np.append(0, weights[by_key].cumsum())
        return np.asarray(running[last] - running[first])

    leading = (ranks >> bit for bit in range(int(ranks.max()).bit_length()))
    lower = sum((bits & 1) * later_among(bits, bits - 1) for bits in leading)
    return np.stack([later_among(0 * ranks, 0 * ranks), lower + later_among(ranks, ranks) / 2])


def censoring_weights(times: np.ndarray, causes: np.ndarray, weights: np.ndarray, by: float) -> np.ndarray:
    """Returns 1 over the chance that a row's state at the time `by` is seen, by Kaplan-Meier, or 0 where it is not."""
    distinct, at = np.unique(times, return_inverse=True)
    leaving, censored = np.bincount(at, weights), np.bincount(at, weights * (causes == 0))
    outlasting = leaving[::-1].cumsum()[::-1] - leaving
    uncensored = np.append(1, np.cumprod(outlasting / (outlasting + censored).clip(1e-300)))
    chances = uncensored[np.searchsorted(distinct, np.minimum(times, by))]
    return np.asarray(((causes > 0) | (times >= by)) / chances.clip(1e-12))


def incidence(times: np.ndarray, causes: np.ndarray, weights: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Estimates the share with a wanted event by each distinct time, as [2, times] (Aalen and Johansen 1978).

    With one cause that is 1 less the Kaplan-Meier estimate.
    """
    distinct, at = np.unique(times, return_inverse=True)
    at_risk = np.bincount(at, weights)[::-1].cumsum()[::-1]
    free_before = np.append(1, np.cumprod(1 - np.bincount(at, weights * (causes > 0)) / at_risk))[:-1]
    return np.stack([distinct, (free_before * np.bincount(at, weights * is_wanted) / at_risk).cumsum()])
