"""Which checks each kind of split gets. Nothing here changes a split."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from polytask.core.errors import warn
from polytask.tables.labels.settling import Tasks
from polytask.tables.labels.table import LabelTable
from polytask.tables.leakage import messages
from polytask.tables.leakage.evidence import Evidence
from polytask.tables.leakage.ids import possible_ids
from polytask.tables.leakage.overlap import overlap, rows_not_later
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tables.splits import TEST, TRAIN, VAL

PARTS = {TEST: "test", VAL: "validation"}
FEWEST_SHARED = 0.05  # of the rows that a random split holds out; fewer hardly move a score


class Leak(NamedTuple):
    message: str
    id_column: str | None = None


class Leakage(NamedTuple):
    id_column: str | None  # the one that a warning named
    unseen_ids: dict[str, float]  # under a time split: by column, the share of test rows whose id is new


def check_leakage(sources: Sources, spec: TableSpec, labels: LabelTable, tasks: Tasks) -> Leakage:
    """Warns of one leak at most."""
    possible = possible_ids(sources, spec, labels, tasks.targets)
    # A task is scored on rows of its own by design, and a column that splits the rows has its own check.
    is_exempt = _is_among(sources, spec.group, [spec.task_column, spec.split.column])
    group = None if is_exempt else spec.group
    unseen_ids = {}
    if spec.split.by == "time":
        leak = _files_not_later(sources, spec, labels, tasks.split)
        names = _names(group, (each for each in possible if each.is_id))
        unseen_ids = _unseen_ids(sources, names, tasks.split)
    elif spec.split.by == "group":
        leak = _shared_with_files(sources, spec, [str(spec.split.column)])
    else:
        ids = [each for each in possible if each.target and each.is_id]
        ids.sort(key=lambda each: (not each.declared, -each.signs, -each.correlation))
        leak = _shared_with_files(sources, spec, _names(group, ids))
        leak = leak or _shared_by_chance(sources, spec, ids, tasks.split)
    if leak:
        warn(leak.message)
    has_gauc = any(target.can_rank for target in tasks.targets)
    id_column = leak.id_column if leak else None
    if group and not has_gauc and not _is_among(sources, id_column, [group]):
        warn(messages.no_gauc(group))
    return Leakage(id_column, unseen_ids)


def _shared_by_chance(sources: Sources, spec: TableSpec, ids: Sequence[Evidence], split: np.ndarray) -> Leak | None:
    """Of the test rows that were cut from the training files, or else of such validation rows."""
    is_cut = sources.origin == TRAIN
    part = TEST if np.any(is_cut & (split == TEST)) else VAL
    held, noun = is_cut & (split == part), f"{PARTS[part]} rows"
    if (fold := spec.split.fold) and not held.any():  # only folds hold rows out, and a draw stands in for one
        held, noun = is_cut & (np.random.default_rng(0).integers(fold.count, size=len(split)) == 0), "rows of a fold"
    for column in ids:
        shared_rows = overlap(sources, column.name, (split == TRAIN) & ~held, held).shared_rows
        if shared_rows > FEWEST_SHARED * held.sum():
            rows = f"{shared_rows:,} of the {held.sum():,} {noun}"
            return Leak(messages.shared_by_chance(column, ids, rows, _aside(sources, spec, column.name)), column.name)
    return None


def _shared_with_files(sources: Sources, spec: TableSpec, names: Iterable[str]) -> Leak | None:
    """Of the first of these columns that has a value in both a training file and the user's own held-out file."""
    for name in names:
        counts = []
        for noun, held in _own_files(sources).items():
            found = overlap(sources, name, sources.origin == TRAIN, held)
            if found.shared_ids:
                rows = f"{found.shared_rows:,} of its {held.sum():,} rows"
                counts.append(f"{found.shared_ids:,} of the {found.ids:,} in the {noun} file ({rows})")
        if counts:
            return Leak(messages.shared_with_files(name, counts, _aside(sources, spec, name)), name)
    return None


def _files_not_later(sources: Sources, spec: TableSpec, labels: LabelTable, split: np.ndarray) -> Leak | None:
    counts = []
    for noun, held in _own_files(sources).items():
        if early := rows_not_later(labels, (sources.origin == TRAIN) & (split != TEST), held):
            counts.append(f"{early:,} of the {held.sum():,} rows of the {noun} file")
    return Leak(messages.not_later(str(spec.split.column), counts)) if counts else None


def _unseen_ids(sources: Sources, names: Iterable[str], split: np.ndarray) -> dict[str, float]:
    shares, is_test = {}, split == TEST
    for name in names:
        found = overlap(sources, name, split == TRAIN, is_test)
        if found.rows:
            shares[name] = (found.rows - found.shared_rows) / int(is_test.sum())
    return shares


def _own_files(sources: Sources) -> dict[str, np.ndarray]:
    """The rows of the user's test and validation files."""
    given = {source.split for source in sources.all}
    return {noun: sources.origin == part for part, noun in PARTS.items() if part in given}


def _names(group: str | None, ids: Iterable[Evidence]) -> list[str]:
    found = [each.name for each in ids if not each.declared]
    return list(dict.fromkeys([group, *found] if group else found))


def _aside(sources: Sources, spec: TableSpec, name: str) -> str | None:
    """On the setting that the user may have taken for a cure."""
    if spec.split.by != "random":
        return None
    if _is_among(sources, name, [spec.group]):
        return messages.GROUP_IS_NO_SPLIT
    return messages.DROP_IS_NO_CURE if _is_among(sources, name, spec.drop) else None


def _is_among(sources: Sources, name: str | None, names: Iterable[str | None]) -> bool:
    key = sources.conventions.key
    return name is not None and key(name) in map(key, filter(None, names))
