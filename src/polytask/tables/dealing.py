"""Dealing rows or groups out to folds, so that all folds get about the same share of every class.

A fold with more of a class leaves less of it to train on. Its predictions for that class are then lower than the other
folds', which lowers the AUC of all folds together. `classes` is [N, tasks], with NaN for a missing label.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

BALANCED_CLASSES = 64  # the rarest


def deal_rows(strata: np.ndarray, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, from 1. A row whose stratum is -1 gets 0."""
    rows = np.random.default_rng([seed, 0]).permutation(np.flatnonzero(strata >= 0))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    numbers = np.zeros(len(strata), int)
    is_settled = classes.shape[1] < 2  # by the strata alone
    numbers[rows] = 1 + np.arange(len(rows)) % folds if is_settled else _deal(_marks(classes[rows]), folds)
    return numbers


def deal_groups(groups: np.ndarray, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each group's fold, from 1. `groups` has each row's, as numbers from 0."""
    sizes = np.bincount(groups)
    loads = np.column_stack([sizes - sizes.mean(), *(np.bincount(groups, mark) for mark in _marks(classes).T)])
    loads = _equally_long(loads)
    # The most unusual go first, so that the others can make up for them. The jitter lets seeds differ.
    jitter = np.random.default_rng([seed, 0]).random((2, len(loads)))
    order = np.lexsort([jitter[0], -np.linalg.norm(loads, axis=1) * (0.5 + jitter[1])])
    numbers = np.empty(len(loads), int)
    numbers[order] = _deal(loads[order], folds)
    return numbers


def _marks(classes: np.ndarray) -> np.ndarray:
    """[N, marks]: whether a row has a class, less the share of rows that do."""
    counted = []
    for task, column in enumerate(classes.T):
        values, sizes = np.unique(column[~np.isnan(column)], return_counts=True)
        counted += sorted((size, task, value) for value, size in zip(values, sizes, strict=True))
    rarest = sorted(counted)[:BALANCED_CLASSES]
    marks = np.empty((len(classes), len(rarest)), np.float32)
    for at, (size, task, value) in enumerate(rarest):
        marks[:, at] = (classes[:, task] == value) - size / len(classes)
    return _equally_long(marks)


def _equally_long(columns: np.ndarray) -> np.ndarray:
    return np.asarray(columns / np.linalg.norm(columns, axis=0).clip(1e-9))


def _deal(loads: np.ndarray, folds: int) -> np.ndarray:
    """The folds take an item each at a time, in the way that keeps the sums of their `loads` nearest to 0."""
    numbers, held = np.empty(len(loads), int), np.zeros((folds, loads.shape[1]))
    for start in range(0, len(loads), folds):
        hand = loads[start : start + folds]
        takers, items = linear_sum_assignment(held @ hand.T)
        numbers[start + items] = 1 + takers
        held[takers] += hand[items]
    return numbers
