"""Finds a column that gives a label away."""

import numpy as np

from polytask.core.batch import Batch
from polytask.core.errors import warn
from polytask.schema import Schema
from polytask.tasks.base import Task

SAMPLE = 20_000  # rows per target; classes are sampled alike, so a rare one is not missed
BINS = 64
EXPLAINED = 0.95


def warn_of_giveaways(schema: Schema, train: Batch, id_column: str | None) -> None:
    """Warns where a look-up table on one column, fitted on half the rows, all but settles the other half.

    The `id_column` has had a warning with its own fix, which is a group split and not `data.drop`.
    """
    features, columns = [], []
    for name, own in schema.covariates.items():
        if not any(feature.items for feature in own):  # one value per row
            features += own
            columns += list(train.inputs[name].T.numpy())
    size = min(SAMPLE, max(100_000_000 // (len(features) * len(schema.targets) or 1), 1000) // 10)
    binned_rows, binned = np.empty(0), []  # targets with the same sample share its bins
    for index, target in enumerate(schema.targets):
        labels = train.labels[:, index].numpy()
        rows = _sample(target, labels, np.flatnonzero(train.observed[:, index]), size)
        if len(rows) < 20:
            continue
        if not np.array_equal(rows, binned_rows):
            binned_rows, binned = rows, [_bins(column[rows]) for column in columns]
        scores: dict[str, float] = {}
        for feature, bins in zip(features, binned, strict=True):  # a date counts by its most telling part
            score = _explained(target, bins, labels[rows])
            scores[feature.column] = max(scores.get(feature.column, 0.0), score)
        for name in (name for name, score in scores.items() if score >= EXPLAINED and name != id_column):
            warn(
                f"Column {name!r} gives {target.name!r} away: alone it explains {scores[name]:.0%} of the label. "
                f"If it is not known when you predict, add it to data.drop."
            )


def _sample(target: Task, labels: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(rows)
    if not target.classes:
        return rows[:size]
    rows = rows[np.argsort(labels[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return rows[rank < max(size // len(target.classes), 2)]


def _bins(column: np.ndarray) -> np.ndarray:
    """Bins a column. Missing numbers, and a value that many rows share, each get a bin of their own."""
    values, positions, sizes = np.unique(column, return_inverse=True, return_counts=True)
    if column.dtype.kind != "f":
        return positions
    bins = min(BINS, max(len(column) // 12, 2))
    alone = (sizes > len(column) / bins) | np.isnan(values)
    quantile = (sizes.cumsum() - sizes) * bins // len(column)
    return (2 * (quantile + alone.cumsum()) - alone)[positions]


def _explained(target: Task, bins: np.ndarray, labels: np.ndarray) -> float:
    """Returns the share of the squared error (regression) or of the mistakes (classes) that the bins remove."""
    fit, held = slice(0, None, 2), slice(1, None, 2)
    size = bins.max() + 1
    if not target.classes:
        means = np.bincount(bins[fit], labels[fit], size) / np.bincount(bins[fit], minlength=size).clip(1)
        return float(1 - np.mean((labels[held] - means[bins[held]]) ** 2) / (labels[held].var() or np.nan))
    classes = labels.astype(int)
    pairs, votes = np.unique(bins[fit] * len(target.classes) + classes[fit], return_counts=True)
    commonest = np.bincount(classes).argmax()
    guess = np.full(size, commonest)
    winners = pairs[np.argsort(votes, kind="stable")]
    guess[winners // len(target.classes)] = winners % len(target.classes)
    mistakes = np.count_nonzero(classes[held] != commonest)
    return 1 - np.count_nonzero(guess[bins[held]] != classes[held]) / mistakes if mistakes >= 5 else 0.0
