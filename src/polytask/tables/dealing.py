"""Draws rows or clusters to hold out, and deals them to folds so that all get about the same share of every class.

A fold with more of a class leaves less of it to train on. Its predictions for that class are then lower than the other
folds', which lowers the AUC of all folds together. `classes` is [N, tasks], with NaN for a missing label.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment

from polytask.core.seeds import derive
from polytask.core.text import Key
from polytask.tables.cells import distinct
from polytask.tasks.base import Task

BALANCED_CLASSES = 64  # the rarest


def strata(targets: Sequence[Task], values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Gives rows with one group and one rarest label one stratum, so that no split misses a class or a task."""
    rarest = np.full(len(values), np.inf)
    stratum = np.full(len(values), -1)
    first = 0
    for target, column in zip(targets, values.T, strict=True):
        rows = np.flatnonzero(~np.isnan(column))
        labels = column[rows].astype(int) if target.classes else np.zeros(len(rows), int)
        sizes = np.bincount(labels)[labels]
        rarer = sizes < rarest[rows]
        rarest[rows[rarer]] = sizes[rarer]
        stratum[rows[rarer]] = first + labels[rarer]
        first += max(len(target.classes), 1)
    return np.where((stratum < 0) | (group < 0), -1, group * first + stratum)


def cluster_ranks(cells: pa.Array, seed: int, first_row: int, key_of: Key) -> np.ndarray:
    """Gives each cluster a random number, the same in every block. A row without a cluster is one of its own."""
    texts, positions = distinct(cells)
    ranks = np.array([-1 if (key := key_of(text)) is None else derive(seed, key) for text in texts])[positions]
    return np.where(ranks < 0, np.random.default_rng([seed, first_row]).integers(1 << 56, size=len(ranks)), ranks)


def stratified(share: float, rng: np.random.Generator, keys: np.ndarray) -> np.ndarray:
    """Chooses each stratum's share: at least one row if it has three, and never its last."""
    rows = rng.permutation(np.flatnonzero(keys >= 0))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, sizes = np.unique(keys[rows], return_index=True, return_counts=True)
    quota = np.diff(np.round(sizes.cumsum() * share), prepend=0).clip(sizes >= 3, sizes - 1)
    chosen = np.zeros(len(keys), bool)
    chosen[rows] = np.arange(len(rows)) - starts.repeat(sizes) < quota.repeat(sizes)
    return chosen


def last_kept(keys: np.ndarray, share: float) -> float:
    """Returns the key past which about `share` of the rows lie. Rows of one key stay together."""
    values, sizes = np.unique(keys, return_counts=True)
    later = len(keys) - sizes.cumsum()[:-1]
    return values[np.abs(later - share * len(keys)).argmin()] if len(later) else np.inf


def deal_rows(strata: np.ndarray, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Returns each row's fold, from 1. A row whose stratum is -1 gets 0."""
    rows = np.random.default_rng([seed, 0]).permutation(np.flatnonzero(strata >= 0))
    rows = rows[np.argsort(strata[rows], kind="stable")]
    numbers = np.zeros(len(strata), int)
    is_settled = classes.shape[1] < 2  # by the strata alone
    numbers[rows] = 1 + np.arange(len(rows)) % folds if is_settled else _deal(_marks(classes[rows]), folds)
    return numbers


def deal_clusters(clusters: np.ndarray, classes: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Returns each cluster's fold, from 1. `clusters` has each row's, as numbers from 0."""
    sizes = np.bincount(clusters)
    loads = np.column_stack([sizes - sizes.mean(), *(np.bincount(clusters, mark) for mark in _marks(classes).T)])
    loads = _equally_long(loads)
    # The most unusual go first, so that the others can make up for them. The jitter lets seeds differ.
    jitter = np.random.default_rng([seed, 0]).random((2, len(loads)))
    order = np.lexsort([jitter[0], -np.linalg.norm(loads, axis=1) * (0.5 + jitter[1])])
    numbers = np.empty(len(loads), int)
    numbers[order] = _deal(loads[order], folds)
    return numbers


def _marks(classes: np.ndarray) -> np.ndarray:
    """Returns [N, marks]: whether a row has a class, less the share of rows that do."""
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
    """Deals each fold one row of `loads` at a time, in the way that keeps the folds' sums nearest to 0."""
    numbers, held = np.empty(len(loads), int), np.zeros((folds, loads.shape[1]))
    for start in range(0, len(loads), folds):
        hand = loads[start : start + folds]
        takers, cards = linear_sum_assignment(held @ hand.T)
        numbers[start + cards] = 1 + takers
        held[takers] += hand[cards]
    return numbers
