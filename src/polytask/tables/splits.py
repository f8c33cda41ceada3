"""Which rows train, validate and test."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError
from polytask.core.seeds import derive
from polytask.core.text import Key
from polytask.tables.cells import distinct
from polytask.tables.spec import SplitSpec
from polytask.tables.times import Times
from polytask.tasks.base import Task

TRAIN, VAL, TEST, UNLABELLED, TARGET = range(5)
UNUSED = -1  # a row in a gap, outside a fold, or of no task
LARGE = 100_000  # rows, past which a tenth is enough to score on
ENOUGH = 200_000  # rows to score on
KEY_SAMPLE = 1_000_000  # rows on which the time or group to cut at is found

Keys = Callable[[], Iterable[tuple[slice, np.ndarray]]]
Cut = Callable[[np.ndarray], np.ndarray]  # from some rows' keys, which of them are held out


def split_rows(times: Times, origin: np.ndarray, blocks: Keys, train_on_val: bool = False) -> np.ndarray:
    """Each row's split. `origin` is the split that its file was given for; missing splits are cut from those.

    `blocks` passes over the rows, with their strata (-1 for no label), group ranks or times, as `data.split.by` asks.
    Rows that will `train_on_val` need no gap before the validation rows.
    """
    spec = times.spec
    val, test = held_out_shares(spec, origin)
    source = TEST if spec.val_from == "test" else TRAIN
    if spec.fold and source == TRAIN:  # each fold cuts its own
        val = 0
    rng = np.random.default_rng(spec.seed)
    split = origin.copy()
    for part, share, key in ((TEST, test, "test_start"), (VAL, val / (1 - test), "val_start")):
        if (start := times.start(key)) is not None:
            if part in origin:
                raise PolytaskError(f"data.split.{key} would cut rows that have a file of their own. Remove it.")
            _require_inside(times, key, start, _span(split, blocks, source))
            _move(split, blocks, source, part, partial(np.less_equal, start))
        elif share:
            cut: Cut = partial(stratified, share, rng)
            if spec.by != "random":
                cut = partial(np.less, last_kept(_sample(split, blocks, source), share))
            _move(split, blocks, source, part, cut)
            if part not in split or source not in split:
                raise too_few_to_hold_out(spec)
        if times.gap and part in split and not (part == VAL and train_on_val):
            _leave_gap(times, split, blocks, part)
    return split


def held_out_shares(spec: SplitSpec, origin: np.ndarray) -> tuple[float, float]:
    """Of the validation and the test rows. A part that has its own file gets none."""
    usual = 0.15 if (size := np.count_nonzero(origin <= TEST)) < LARGE else min(0.1, ENOUGH / size)
    val = 0 if VAL in origin else usual if spec.val is None else spec.val
    test = 0 if TEST in origin else usual if spec.test is None else spec.test
    if spec.val_from == "test" and TEST not in origin:
        raise PolytaskError("data.split.val_from=test needs a test file: set data.test_path.")
    if val + test >= 1:
        raise PolytaskError("data.split.val and data.split.test leave no rows to train on. Lower them.")
    return val, test


def too_few_to_hold_out(spec: SplitSpec) -> PolytaskError:
    what = f"Column {spec.column!r} has too few values" if spec.column else "There are too few labelled rows"
    return PolytaskError(f"{what} to hold some out. Add rows, or set data.split.val=0 data.split.test=0.")


def _sample(split: np.ndarray, blocks: Keys, source: int) -> np.ndarray:
    stride = -(-len(split) // KEY_SAMPLE)
    return np.concatenate([keys[split[rows] == source][::stride].copy() for rows, keys in blocks()])


def _move(split: np.ndarray, blocks: Keys, source: int, part: int, cut: Cut) -> None:
    for rows, keys in blocks():
        free = np.flatnonzero(split[rows] == source)
        split[rows][free[cut(keys[free])]] = part


def _span(split: np.ndarray, blocks: Keys, part: int) -> tuple[float, float]:
    """The first and the last time of a part."""
    pieces = (keys[split[rows] == part] for rows, keys in blocks())
    ends = [end for piece in pieces if len(piece) for end in (piece.min(), piece.max())]
    return min(ends), max(ends)


def _require_inside(times: Times, key: str, start: float, span: tuple[float, float]) -> None:
    if not span[0] < start <= span[1]:
        raise PolytaskError(
            f"data.split.{key}={times.shown(start)} leaves no rows on one side: those that it cuts run from "
            f"{times.shown(span[0])} to {times.shown(span[1])}. Choose a time between them."
        )


def _leave_gap(times: Times, split: np.ndarray, blocks: Keys, later: int) -> None:
    """Leaves out the rows of earlier parts that are within the gap of the first `later` row."""
    first, _ = _span(split, blocks, later)
    for earlier in range(later):
        _move(split, blocks, earlier, UNUSED, partial(np.less_equal, first - times.gap))
    if TRAIN not in split:
        raise PolytaskError(f"data.split.gap={times.spec.gap} leaves no rows to train on. Shorten it.")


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
        rarest[rows[rarer]] = sizes[rarer]
        stratum[rows[rarer]] = first + labels[rarer]
        first += max(len(target.classes), 1)
    return np.where((stratum < 0) | (group < 0), -1, group * first + stratum)


def group_ranks(cells: pa.Array, seed: int, first_row: int, key_of: Key) -> np.ndarray:
    """A random number per group, the same in every block. A row with no group is a group of its own."""
    texts, positions = distinct(cells)
    ranks = np.array([-1 if (key := key_of(text)) is None else derive(seed, key) for text in texts])[positions]
    return np.where(ranks < 0, np.random.default_rng([seed, first_row]).integers(1 << 56, size=len(ranks)), ranks)


def stratified(share: float, rng: np.random.Generator, keys: np.ndarray) -> np.ndarray:
    """Each stratum gives its share: at least one row if it has three, and never its last."""
    rows = rng.permutation(np.flatnonzero(keys >= 0))
    rows = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, sizes = np.unique(keys[rows], return_index=True, return_counts=True)
    quota = np.diff(np.round(sizes.cumsum() * share), prepend=0).clip(sizes >= 3, sizes - 1)
    chosen = np.zeros(len(keys), bool)
    chosen[rows] = np.arange(len(rows)) - starts.repeat(sizes) < quota.repeat(sizes)
    return chosen


def last_kept(keys: np.ndarray, share: float) -> float:
    """The key past which about `share` of the rows lie. Rows of one key stay together."""
    values, sizes = np.unique(keys, return_counts=True)
    later = len(keys) - sizes.cumsum()[:-1]
    return values[np.abs(later - share * len(keys)).argmin()] if len(later) else np.inf
