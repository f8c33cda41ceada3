"""Measures how much a task's held-out figure can tell, and averages over tasks accordingly."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from polytask.core.weighted_metrics import effective_rows

ENOUGH = 100  # evidence, from which a task counts in full
HANDFUL = 10  # rows, under which a figure is wilder still than its rows suggest


def evidence_in(labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Counts how many evenly spread labels these are worth. Each case of a rare event counts as four rows."""
    if not len(labels) or (weights is not None and not weights.any()):
        return 0.0
    sizes = np.bincount(np.unique(labels, return_inverse=True, axis=0 if labels.ndim > 1 else None)[1], weights)
    differing_pairs = 1 - np.square(sizes / sizes.sum()).sum()
    rows = (len(labels) if weights is None else effective_rows(weights)) * min(2 * differing_pairs, 1)
    return float(rows**3 / (rows**2 + HANDFUL**2))


def says_of(evidence: Sequence[float]) -> np.ndarray:
    """Gives each task a say from 0 to 1. It is full with enough evidence, or half as much as any other task has."""
    full = min(ENOUGH, max(evidence) / 2)
    return np.minimum(np.array(evidence) / full, 1) if full else np.ones(len(evidence))


def steady_mean(values: Sequence[float], evidence: Sequence[float]) -> float | None:
    """Weighs each value by its task's say. On a few rows R2 can be -1,000, so values under -1 count by their log."""
    if not values:
        return None
    says = says_of(evidence)
    if (says == 1).all():
        return fmean(values)
    return fmean([value if value >= -1 else -1 - float(np.log(-value)) for value in values], says.tolist())
