"""Which rows train, validate and test."""

from collections.abc import Sequence

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.core.schema import Task
from polytask.data.spec import SplitSpec

TRAIN, VAL, TEST = 0, 1, 2
LARGE = 100_000  # rows, past which a tenth is enough to score on


def split_rows(spec: SplitSpec, origin: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's split. `origin` is the split that its file was given for; missing splits are cut from those.

    `keys` are the rows' strata (-1 for no label), groups or times, as `spec.by` asks.
    """
    usual = 0.15 if len(origin) < LARGE else 0.1
    val = 0 if (origin == VAL).any() else usual if spec.val is None else spec.val
    test = 0 if (origin == TEST).any() else usual if spec.test is None else spec.test
    source = TEST if spec.val_from == "test" else TRAIN
    if source == TEST and not (origin == TEST).any():
        raise PolytaskError("data.split.val_from=test needs a test file: set data.test_path.")
    if val + test >= 1:
        raise PolytaskError("data.split.val and data.split.test leave no rows to train on. Lower them.")
    cut = {"random": _stratified, "group": _by_group, "time": _by_time}[spec.by]
    rng = np.random.default_rng(spec.seed)
    split = origin.copy()
    for part, share in ((TEST, test), (VAL, val / (1 - test))):
        rows = np.flatnonzero(split == source)
        if share:
            chosen = cut(keys[rows], share, rng)
            if chosen.all() or not chosen.any():
                what = (
                    f"Column {spec.column!r} has too few values" if spec.column else "There are too few labelled rows"
                )
                raise PolytaskError(f"{what} to hold some out. Add rows, or set data.split.val=0 data.split.test=0.")
            split[rows[chosen]] = part
    return split


def strata(targets: Sequence[Task], values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Rows of one stratum share a group and their rarest label, so that no split misses a class or a task."""
    rarest = np.full(len(values), np.inf)
    stratum = np.full(len(values), -1)
    first = 0
    for target, column in zip(targets, values.T, strict=True):
        rows = np.flatnonzero(~np.isnan(column))
        labels = column[rows].astype(int) if target.classes else np.zeros(len(rows), int)
        sizes = np.bincount(labels)[labels]
        rarer = sizes < rarest[rows]
        rarest[rows[rarer]], stratum[rows[rarer]] = sizes[rarer], first + labels[rarer]
        first += max(len(target.classes), 1)
    return np.where((stratum < 0) | (group < 0), -1, group * first + stratum)


def _stratified(keys: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Each stratum gives its share: at least one row if it has three, and never its last."""
    rows = rng.permutation(np.flatnonzero(keys >= 0))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, sizes = np.unique(keys[rows], return_index=True, return_counts=True)
    quota = np.diff(np.round(sizes.cumsum() * share), prepend=0).clip(sizes >= 3, sizes - 1)
    chosen = np.zeros(len(keys), bool)
    chosen[rows] = np.arange(len(rows)) - starts.repeat(sizes) < quota.repeat(sizes)
    return chosen


def _by_group(keys: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    groups, positions = np.unique(keys, return_inverse=True)
    return _by_time(rng.permutation(len(groups))[positions], share, rng)


def _by_time(keys: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """The latest rows. Rows of one moment stay together."""
    times, sizes = np.unique(keys, return_counts=True)
    later = len(keys) - sizes.cumsum()[:-1]
    if not len(later):
        return np.zeros(len(keys), bool)
    return np.asarray(keys > times[np.abs(later - share * len(keys)).argmin()])
