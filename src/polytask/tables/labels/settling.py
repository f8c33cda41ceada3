"""Settling a run's tasks and its split, in a few passes over the labels that keep one byte per row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.spellings import case_matters, find_all, warn_of_spellings
from polytask.core.text import Key, cased_key, category_key
from polytask.schema import Scale, Schema, can_rescale
from polytask.tables.cells import categories
from polytask.tables.copies import Copies
from polytask.tables.folds import FoldRows
from polytask.tables.labels.inference import infer_task
from polytask.tables.labels.reading import warn_of_broken_funnels
from polytask.tables.labels.scales import LabelScales
from polytask.tables.labels.table import Block, LabelTable
from polytask.tables.labels.weights import Weigher
from polytask.tables.spec import TableSpec, TaskSpec
from polytask.tables.splits import TRAIN, UNLABELLED, UNUSED, VAL, group_ranks, held_out_shares, split_rows, strata
from polytask.tables.times import Times
from polytask.tasks.base import Task

MAX_TASKS = 10_000
KEPT_LABELS = 2_000_000  # by which the tasks of a task column are compared


@dataclass(frozen=True)
class Tasks:
    targets: list[Task]
    groups: list[str]
    scales: dict[str, dict[str, Scale]]  # as in `Schema`
    weighers: list[Weigher]
    split: np.ndarray  # [N] int8


def infer_targets(
    table: LabelTable, spec: TableSpec, specs: Sequence[TaskSpec], known: Schema
) -> tuple[list[Task], dict[str, list[str]]]:
    """Those that are `known` stay as they are. Also gives, by target, the other kinds that its labels look like."""
    old = {target.name: target for target in known.targets}
    targets, resembled = [], {}
    for at, task in enumerate(specs):
        if (target := old.get(task.name)) is None:
            counted = table.counted(f"y{at}", task.label)
            target, resembled[task.name] = infer_task(task, counted, table.labels[at], spec.rules.keeps_label_types)
        targets.append(target)
    _warn_of_numbers_as_classes(table, specs, [target if target.name not in old else None for target in targets])
    return targets, {name: kinds for name, kinds in resembled.items() if kinds}


def settle_tasks(
    table: LabelTable,
    spec: TableSpec,
    specs: Sequence[TaskSpec],
    targets: list[Task],
    origin: np.ndarray,
    copies: Copies,
    known: Schema,
    train_on_val: bool,
) -> Tasks:
    """`known` has the targets, groups and scales of a model that exists, which stay as they are."""
    groups = _groups(table, spec)
    split = _split(table, spec, origin, copies, targets, groups, train_on_val)
    if spec.split.by == "time" and spec.rules.late_tasks_train and VAL not in origin and not spec.split.fold:
        _let_late_tasks_train(partial(table.blocks, targets, groups), max(len(groups), 1), split)
    if groups:
        groups = _trained_groups(table.blocks(targets, groups), spec, groups, split, known.groups)
    if train_on_val:
        split[split == VAL] = TRAIN
    weighers = [Weigher(*pair) for pair in zip(specs, targets, strict=True)]
    scales = [LabelScales(target, groups, stride=-(-table.rows * len(targets) // KEPT_LABELS)) for target in targets]
    broken = np.zeros(len(targets), int)
    for block in table.blocks(targets, groups):
        split[block.rows][block.group < 0] = UNUSED
        trains, broken = split[block.rows] == TRAIN, broken + block.broken
        for at, labels in enumerate(block.values[trains].T):
            weights = block.weights(at)[trains]
            weighers[at].add(labels, weights)
            is_weighted = spec.rules.scales_follow_weights and not targets[at].classes
            scales[at].add(labels, weights if is_weighted else np.ones(len(labels)), block.group[trains])
    warn_of_broken_funnels(targets, broken)

    old = {target.name: target for target in known.targets}
    is_one_fold = bool(spec.split.fold and spec.split.fold.number)
    scaled = [old.get(own.target.name) or own.scaled_target(may_be_constant=is_one_fold) for own in scales]
    task_scales = _task_scales(scaled, scales, known) if groups and spec.rules.tasks_scale_apart else known.scales
    return Tasks(scaled, groups, task_scales, weighers, split)


def _task_scales(targets: Sequence[Task], found: Sequence[LabelScales], known: Schema) -> dict[str, dict[str, Scale]]:
    """For the targets whose tasks differ in size. A task that is `known` keeps the scale that it has."""
    scales = {}
    for target, labels in zip(targets, found, strict=True):
        kept = known.scales.get(target.name, {})
        new = range(len(known.groups), len(labels.groups))
        if can_rescale(target) and (kept or labels.tasks_differ(target, new)):
            scales[target.name] = kept | {
                name: own for name, own in labels.own_scales().items() if name not in known.groups
            }
    return scales


def _split(
    table: LabelTable,
    spec: TableSpec,
    origin: np.ndarray,
    copies: Copies,
    targets: list[Task],
    groups: list[str],
    train_on_val: bool,
) -> np.ndarray:
    group_key = _group_key(table, spec)

    def blocks() -> Iterator[tuple[slice, np.ndarray]]:
        for rows, keys in _keys(table.blocks(targets, groups), spec, targets, group_key):
            yield rows, copies.hidden_in(keys, rows)

    times = Times(spec.split, table.key_is_date)
    split = split_rows(times, origin, blocks, train_on_val)
    copies.follow(split)
    if spec.split.fold:
        free = split == TRAIN
        keys = np.concatenate([keys for _, keys in blocks()])
        has_classes = [target.has_classes for target in targets]
        classes = np.concatenate([block.values[:, has_classes] for block in table.blocks(targets, groups)])
        val_share = held_out_shares(spec.split, origin)[0] if spec.split.val_from == "train" else 0
        rows = FoldRows(spec.split, spec.split.fold, keys[free], classes[free], val_share, times.gap, train_on_val)
        split = rows.split(split)
        copies.follow(split)
    split[split == UNLABELLED] = TRAIN
    return split


def _let_late_tasks_train(blocks: Callable[[], Iterator[Block]], groups: int, split: np.ndarray) -> None:
    """A task whose first labels are in the validation period trains on the earlier half of them.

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


def _warn_of_numbers_as_classes(table: LabelTable, specs: Sequence[TaskSpec], targets: Sequence[Task | None]) -> None:
    names = [
        spec.name
        for spec, label, target in zip(specs, table.labels, targets, strict=True)
        if target and spec.kind is None and label.is_number and len(target.classes) > 2
    ]
    if names:
        warn(
            f"The whole numbers of {listing(map(repr, names), 5)} are taken as classes. If they are not, set the kind "
            f"to count, ordinal or regression: data.tasks=[{{name: {names[0]}, kind: regression}}] in place of data.targets."
        )


def _groups(table: LabelTable, spec: TableSpec) -> list[str]:
    groups: list[str] = []
    if spec.task_column:
        counted = table.counted("task", spec.task_column)
        warn_of_spellings(spec.task_column, counted.values.to_pylist(), counted.key)
        if not (groups := categories(counted.values, counted.key, counted.counts)[0]):
            raise PolytaskError(f"The task column {spec.task_column!r} is empty. Name another in data.task_column.")
    if (tasks := max(len(groups), 1) * len(spec.all_tasks)) > MAX_TASKS:
        raise PolytaskError(
            f"That makes at least {tasks:,} tasks; the limit is {MAX_TASKS:,}. Use a coarser data.task_column."
        )
    return groups


def _group_key(table: LabelTable, spec: TableSpec) -> Key:
    """In doubt, as of P1 and p1, two spellings are one group: to part them could leak."""
    if spec.split.by == "group" and spec.split.column and spec.rules.keeps_case:
        texts = table.counted("key", spec.split.column).values.to_pylist()
        return cased_key if case_matters(texts) else category_key
    return category_key


def _keys(
    blocks: Iterator[Block], spec: TableSpec, targets: Sequence[Task], group_key: Key
) -> Iterator[tuple[slice, np.ndarray]]:
    for block in blocks:
        if spec.split.by == "random":
            yield block.rows, strata(targets, block.values, block.group)
        elif spec.split.by == "group":
            yield block.rows, group_ranks(block.cells["key"], spec.split.seed, block.rows.start, group_key)
        else:
            yield block.rows, block.cells["key"].to_numpy()


def _trained_groups(
    blocks: Iterator[Block], spec: TableSpec, groups: list[str], split: np.ndarray, known: Sequence[str]
) -> list[str]:
    """The `known` groups, and after them those that have a labelled training row."""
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
