"""Settling a run's tasks and its split, in a few passes over the labels that keep one byte per row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.spellings import find_all, warn_of_spellings
from polytask.data.cells import categories
from polytask.data.folds import FoldRows
from polytask.data.labels.inference import infer_task
from polytask.data.labels.reading import warn_of_broken_funnels
from polytask.data.labels.table import Block, LabelTable
from polytask.data.labels.weights import Weigher
from polytask.data.spec import TableSpec, TaskSpec
from polytask.data.splits import TRAIN, UNLABELLED, UNUSED, VAL, group_ranks, held_out_shares, split_rows, strata
from polytask.data.times import Times
from polytask.schema import Schema
from polytask.tasks.base import Task

MAX_TASKS = 10_000


@dataclass(frozen=True)
class Tasks:
    targets: list[Task]
    groups: list[str]
    weighers: list[Weigher]
    split: np.ndarray  # [N] int8
    resembled: dict[str, list[str]]  # target: the other kinds that its labels look like


def settle_tasks(
    table: LabelTable, spec: TableSpec, specs: Sequence[TaskSpec], origin: np.ndarray, known: Schema, train_on_val: bool
) -> Tasks:
    """`known` has the targets and groups of a model that exists, which stay as they are."""
    old = {target.name: target for target in known.targets}
    targets, resembled = [], {}
    for at, each in enumerate(specs):
        if (target := old.get(each.name)) is None:
            counted = table.counted(f"y{at}", each.label)
            target, resembled[each.name] = infer_task(each, counted, table.labels[at], spec.format1)
        targets.append(target)
    _warn_of_numbers_as_classes(table, specs, [target if target.name not in old else None for target in targets])
    groups = _groups(table, spec)
    split = _split(table, spec, origin, targets, groups, train_on_val)
    if groups:
        groups = _trained_groups(table.blocks(targets, groups), spec, groups, split, known.groups)
    if train_on_val:
        split[split == VAL] = TRAIN
    weighers = [Weigher(*pair) for pair in zip(specs, targets, strict=True)]
    moments = [Moments(target) for target in targets]
    broken = np.zeros(len(targets), int)
    for block in table.blocks(targets, groups):
        split[block.rows][block.group < 0] = UNUSED
        trains, broken = split[block.rows] == TRAIN, broken + block.broken
        for at, column in enumerate(block.values[trains].T):
            moments[at].add(column)
            weighers[at].add(column, block.weights(at)[trains])
    warn_of_broken_funnels(targets, broken)
    is_one_fold = bool(spec.split.fold and spec.split.fold.number)
    scaled = [old.get(each.target.name) or each.scaled(may_be_constant=is_one_fold) for each in moments]
    return Tasks(scaled, groups, weighers, split, {name: kinds for name, kinds in resembled.items() if kinds})


def _split(
    table: LabelTable, spec: TableSpec, origin: np.ndarray, targets: list[Task], groups: list[str], train_on_val: bool
) -> np.ndarray:
    def blocks() -> Iterator[tuple[slice, np.ndarray]]:
        return _keys(table.blocks(targets, groups), spec, targets)

    times = Times(spec.split, table.key_is_date)
    split = split_rows(times, origin, blocks, train_on_val)
    if spec.split.fold:
        free = split == TRAIN
        keys = np.concatenate([keys for _, keys in blocks()])
        has_classes = [target.has_classes for target in targets]
        classes = np.concatenate([block.values[:, has_classes] for block in table.blocks(targets, groups)])
        val_share = held_out_shares(spec.split, origin)[0] if spec.split.val_from == "train" else 0
        rows = FoldRows(spec.split, spec.split.fold, keys[free], classes[free], val_share, times.gap, train_on_val)
        split = rows.split(split)
    split[split == UNLABELLED] = TRAIN
    return split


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


def _keys(blocks: Iterator[Block], spec: TableSpec, targets: Sequence[Task]) -> Iterator[tuple[slice, np.ndarray]]:
    for block in blocks:
        if spec.split.by == "random":
            yield block.rows, strata(targets, block.values, block.group)
        elif spec.split.by == "group":
            yield block.rows, group_ranks(block.cells["key"], spec.split.seed, block.rows.start)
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


class Moments:
    """The mean and deviation of a target's training labels, merged block by block (Chan, Golub and LeVeque 1983)."""

    def __init__(self, target: Task) -> None:
        self.target = target
        self.rows = 0
        self.mean = 0.0
        self.squares = 0.0
        self.low = np.inf
        self.high = -np.inf

    def add(self, column: np.ndarray) -> None:
        if not len(seen := column[~np.isnan(column)]):
            return
        if np.abs(seen).max() > 1e150:
            raise PolytaskError(f"The label of {self.target.name!r} has numbers past 1e150. Empty those cells.")
        shift = seen.mean() - self.mean
        share = len(seen) / (self.rows + len(seen))
        self.squares += seen.var() * len(seen) + shift**2 * self.rows * share
        self.rows, self.mean = self.rows + len(seen), self.mean + shift * share
        self.low, self.high = min(self.low, seen.min()), max(self.high, seen.max())

    def scaled(self, may_be_constant: bool) -> Task:
        """One fold may lack a rare label that the table has."""
        if self.low >= self.high and may_be_constant:
            return self.target.scaled_to(float(self.mean), 1.0)
        if self.low >= self.high:
            raise PolytaskError(
                f"The label of {self.target.name!r} has {'only one value' if self.rows else 'no values'} in the "
                "training rows: nothing to learn. Check its `where` and the split, or remove the task."
            )
        return self.target.scaled_to(float(self.mean), float(np.sqrt(self.squares / self.rows)))
