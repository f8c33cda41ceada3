"""The fourth step of `prepare`: decides which rows train, validate and test. It keeps one byte for each row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.spellings import case_matters, find_all
from polytask.core.text import cased_key, category_key
from polytask.tables.copies import Copies, find_copies
from polytask.tables.dealing import cluster_ranks, last_kept, strata, stratified
from polytask.tables.folds import FoldRows
from polytask.tables.inputs.roles import TypedInputs
from polytask.tables.labels.inference import Labels
from polytask.tables.labels.table import Block
from polytask.tables.sources import Sources
from polytask.tables.spec import TEST, TRAIN, UNLABELLED, UNUSED, VAL, SplitSpec, TableSpec
from polytask.tables.times import Times

LARGE = 100_000  # rows, past which a tenth is enough to score on
ENOUGH = 200_000  # rows to score on
KEY_SAMPLE = 1_000_000  # rows on which the time or cluster to cut at is found

# A pass over the rows in blocks, with their strata (-1 for no label), cluster ranks or times, as `data.split.by` asks.
Keys = Callable[[], Iterable[tuple[slice, np.ndarray]]]
Cut = Callable[[np.ndarray], np.ndarray]  # from some rows' keys, which of them are held out


class RowSplit(NamedTuple):
    parts: np.ndarray  # [N] int8: TRAIN, VAL, TEST, TARGET or UNUSED
    groups: list[str]  # the values of the task column that the model gets tasks for
    copies: Copies


def split_rows(sources: Sources, labels: Labels, inputs: TypedInputs, train_on_val: bool) -> RowSplit:
    spec, origin, groups = sources.spec, sources.origin, labels.groups
    blocks = partial(labels.table.blocks, labels.targets, groups)
    copies, times = _copies(sources, labels, inputs), Times(spec.split, labels.table.key_is_date)
    keys = _keys(spec, labels, copies)
    split = _cut(times, origin, keys, train_on_val)
    copies.follow(split)
    if fold := spec.split.fold:
        free, has_classes = split == TRAIN, [target.has_classes for target in labels.targets]
        all_keys = np.concatenate([block_keys for _, block_keys in keys()])
        classes = np.concatenate([block.values[:, has_classes] for block in blocks()])
        val_share = _held_out_shares(spec.split, origin)[0] if spec.split.val_from == "train" else 0
        split = FoldRows(spec.split, fold, all_keys[free], classes[free], val_share, times.gap, train_on_val).split(
            split
        )
        copies.follow(split)
    split[split == UNLABELLED] = TRAIN
    if spec.split.by == "time" and spec.rules.late_tasks_train and VAL not in origin and not fold:
        _let_late_tasks_train(blocks, max(len(groups), 1), split)
    if groups:
        groups = _trained_groups(blocks(), spec, groups, split, labels.known.groups)
        for block in labels.table.blocks(labels.targets, groups):
            split[block.rows][block.group < 0] = UNUSED
    if train_on_val:
        split[split == VAL] = TRAIN
    return RowSplit(split, groups, copies)


def _copies(sources: Sources, labels: Labels, inputs: TypedInputs) -> Copies:
    """Finds the copies in the training files. A split by cluster or time keeps them together by itself."""
    spec, split = sources.spec, sources.spec.split
    cuts_at_random = split.by == "random" and (split.fold or any(_held_out_shares(split, sources.origin)))
    is_all_training = split.val_from == "test" and not split.fold
    if not (spec.rules.copies_stay_together and cuts_at_random and inputs.cells_beside_labels) or is_all_training:
        return Copies()
    return find_copies(
        sources.db,
        f"{inputs.relation} POSITIONAL JOIN {labels.table.relation}",
        inputs=[*inputs.cells_beside_labels.values(), *["task"] * bool(spec.task_column)],
        labels=[f"y{at}" for at in range(len(labels.targets))],
        rows=sum(table.rows for table in sources.training),
    )


def _keys(spec: TableSpec, labels: Labels, copies: Copies) -> Keys:
    """Returns the pass over the keys. In doubt, P1 and p1 are one cluster, since to part them could leak."""
    split = spec.split
    may_be_cased = split.by_cluster and spec.rules.keeps_case
    is_cased = may_be_cased and case_matters(labels.table.counted("key", str(split.column)).values.to_pylist())

    def keys_of(block: Block) -> np.ndarray:
        if split.by == "random":
            return copies.hidden_in(strata(labels.targets, block.values, block.group), block.rows)
        if split.by_cluster:
            return cluster_ranks(
                block.cells["key"], split.seed, block.rows.start, cased_key if is_cased else category_key
            )
        return np.asarray(block.cells["key"].to_numpy())

    return lambda: ((block.rows, keys_of(block)) for block in labels.table.blocks(labels.targets, labels.groups))


def _cut(times: Times, origin: np.ndarray, blocks: Keys, train_on_val: bool) -> np.ndarray:
    """Returns each row's part. `origin` has the part that its file was given for, and missing parts are cut from those.

    Rows that will `train_on_val` need no gap before the validation rows.
    """
    spec = times.spec
    val, test = _held_out_shares(spec, origin)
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
                what = (
                    f"Column {spec.column!r} has too few values" if spec.column else "There are too few labelled rows"
                )
                raise PolytaskError(f"{what} to hold some out. Add rows, or set data.split.val=0 data.split.test=0.")
        if times.gap and part in split and not (part == VAL and train_on_val):
            _leave_gap(times, split, blocks, part)
    return split


def _held_out_shares(spec: SplitSpec, origin: np.ndarray) -> tuple[float, float]:
    """Returns the shares of the validation and the test rows. A part that has its own file gets none."""
    usual = 0.15 if (size := np.count_nonzero(origin <= TEST)) < LARGE else min(0.1, ENOUGH / size)
    val = 0 if VAL in origin else usual if spec.val is None else spec.val
    test = 0 if TEST in origin else usual if spec.test is None else spec.test
    if spec.val_from == "test" and TEST not in origin:
        raise PolytaskError("data.split.val_from=test needs a test file: set data.test_path.")
    if val + test >= 1:
        raise PolytaskError("data.split.val and data.split.test leave no rows to train on. Lower them.")
    return val, test


def _sample(split: np.ndarray, blocks: Keys, source: int) -> np.ndarray:
    stride = -(-len(split) // KEY_SAMPLE)
    return np.concatenate([keys[split[rows] == source][::stride].copy() for rows, keys in blocks()])


def _move(split: np.ndarray, blocks: Keys, source: int, part: int, cut: Cut) -> None:
    for rows, keys in blocks():
        free = np.flatnonzero(split[rows] == source)
        split[rows][free[cut(keys[free])]] = part


def _span(split: np.ndarray, blocks: Keys, part: int) -> tuple[float, float]:
    """Returns the first and the last time of a part."""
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


def _let_late_tasks_train(blocks: Callable[[], Iterator[Block]], groups: int, split: np.ndarray) -> None:
    """Lets a task whose first labels are in the validation period train on the earlier half of them.

    So the model has the task, and a refit learns it from all its rows.
    """
    trained: np.ndarray | bool = False  # [S, G]
    for block in blocks():
        trains = (split[block.rows] == TRAIN) & (block.group >= 0)
        trained |= np.stack(
            [np.bincount(block.group[trains], seen, groups) > 0 for seen in ~np.isnan(block.values[trains].T)]
        )
    if np.all(trained):
        return
    late = []
    for block in blocks():
        is_late = ~np.asarray(trained).T[block.group] & ~np.isnan(block.values)
        rows, target = np.nonzero(is_late & ((split[block.rows] == VAL) & (block.group >= 0))[:, None])
        times = block.cells["key"].to_numpy()[rows]
        late.append(
            pd.DataFrame({"row": block.rows.start + rows, "task": target * groups + block.group[rows], "time": times})
        )
    cells = pd.concat(late)
    split[cells["row"][cells["time"] <= cells.groupby("task")["time"].transform("median")].to_numpy()] = TRAIN


def _trained_groups(
    blocks: Iterator[Block], spec: TableSpec, groups: list[str], split: np.ndarray, known: Sequence[str]
) -> list[str]:
    """Returns the `known` groups, and after them those that have a labelled training row."""
    rows, training = np.zeros((2, len(groups) + 1), int)  # the last entry is for an empty cell
    for block in blocks:
        np.add.at(rows, block.group, 1)
        np.add.at(training, block.group, (split[block.rows] == TRAIN) & ~np.isnan(block.values).all(1))
    new = find_all([*groups, None], known) < 0
    kept = new & (training > 0) & (np.arange(len(new)) < len(groups))
    if lost := int(rows[new & ~kept].sum()):
        names = [[*groups, "(empty)"][at] for at in np.flatnonzero(new & ~kept & (rows > 0))]
        warn(f"Left out {count(lost, 'row')} whose {spec.task_column!r} has no training labels: {listing(names, 8)}.")
    if not known and not kept.any():
        raise PolytaskError(f"No value of {spec.task_column!r} has a labelled training row. Check the labels.")
    return [*known, *(groups[at] for at in np.flatnonzero(kept))]
