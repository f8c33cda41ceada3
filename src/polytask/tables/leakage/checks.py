"""Runs the checks that suit each kind of split. Nothing here changes a split."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from polytask.core.errors import listing, warn
from polytask.tables.labels.inference import Labels
from polytask.tables.labels.table import LabelTable
from polytask.tables.leakage.evidence import Evidence
from polytask.tables.leakage.ids import possible_ids
from polytask.tables.leakage.overlap import overlap, rows_not_later
from polytask.tables.sources import Sources
from polytask.tables.spec import TEST, TRAIN, VAL

PARTS = {TEST: "test", VAL: "validation"}
FEWEST_SHARED = 0.05  # of the rows that a random split holds out; fewer hardly move a score
GROUP_IS_NO_SPLIT = (
    "data.group does not keep groups apart: it adds ranking metrics, and makes intervals resample whole groups."
)
DROP_IS_NO_CURE = "data.drop does not prevent this, since other columns can tell the ids apart."
MAY_BE_RIGHT = "The scores hold if you will predict for these same ids."


class Leak(NamedTuple):
    message: str
    id_column: str | None = None


class Leakage(NamedTuple):
    id_column: str | None  # the one that a warning named
    unseen_ids: dict[str, float]  # under a time split: by column, the share of test rows whose id is new


def check_leakage(sources: Sources, labels: Labels, split: np.ndarray) -> Leakage:
    """Warns of one leak at most."""
    spec, possible = sources.spec, possible_ids(sources, labels.table, labels.targets)
    # A task is scored on rows of its own by design, and a column that splits the rows has its own check.
    is_exempt = _is_among(sources, spec.group, [spec.task_column, spec.split.column])
    users = None if is_exempt else spec.group
    unseen_ids = {}
    if spec.split.by == "time":
        leak = _files_not_later(sources, labels.table, split)
        names = _names(users, (column for column in possible if column.is_id))
        unseen_ids = _unseen_ids(sources, names, split)
    elif spec.split.by_cluster:
        leak = _shared_with_files(sources, [str(spec.split.column)])
    else:
        ids = [column for column in possible if column.target and column.is_id]
        ids.sort(key=lambda column: (not column.declared, -column.signs, -column.correlation))
        leak = _shared_with_files(sources, _names(users, ids))
        leak = leak or _shared_by_chance(sources, ids, split)
    if leak:
        warn(leak.message)
    has_gauc = any(target.can_rank for target in labels.targets)
    id_column = leak.id_column if leak else None
    if users and not has_gauc and not _is_among(sources, id_column, [users]):
        fix = f"To hold out whole groups, set {_split_settings(users)}"
        warn(_joined("No task has ranking metrics, since unordered classes rank nothing.", GROUP_IS_NO_SPLIT, fix))
    return Leakage(id_column, unseen_ids)


def _shared_by_chance(sources: Sources, ids: Sequence[Evidence], split: np.ndarray) -> Leak | None:
    """Looks for ids in the test rows that were cut from the training files, or else in such validation rows."""
    is_cut = sources.origin == TRAIN
    part = TEST if np.any(is_cut & (split == TEST)) else VAL
    held, noun = is_cut & (split == part), f"{PARTS[part]} rows"
    if (fold := sources.spec.split.fold) and not held.any():  # only folds hold rows out, and a draw stands in for one
        held, noun = is_cut & (np.random.default_rng(0).integers(fold.count, size=len(split)) == 0), "rows of a fold"
    for column in ids:
        shared_rows = overlap(sources, column.name, (split == TRAIN) & ~held, held).shared_rows
        if shared_rows > FEWEST_SHARED * held.sum():
            others = dict.fromkeys(repr(other.name) for other in ids if other.name != column.name)
            also = f" (as {'do' if len(others) > 1 else 'does'} {listing(others, 3)})" if others else ""
            finding = (
                f"Column {column.name!r} looks like an id{also}, and the split is random: {shared_rows:,} of the "
                f"{held.sum():,} {noun} have an id that is also in training, and rows of one id have similar "
                f"{column.target!r} (intraclass correlation {column.correlation:.2f})."
            )
            return _shared_ids(sources, column.name, finding, "set")
    return None


def _shared_with_files(sources: Sources, names: Iterable[str]) -> Leak | None:
    """Finds the first of these columns that has a value in both a training file and the user's own held-out file."""
    for name in names:
        counts = []
        for noun, held in _own_files(sources).items():
            found = overlap(sources, name, sources.origin == TRAIN, held)
            if found.shared_ids:
                rows = f"{found.shared_rows:,} of its {held.sum():,} rows"
                counts.append(f"{found.shared_ids:,} of the {found.ids:,} in the {noun} file ({rows})")
        if counts:
            finding = f"The training file shares values of {name!r} with held-out rows: {', and '.join(counts)}."
            return _shared_ids(sources, name, finding, "keep each id in one file, or put all rows in data.path with")
    return None


def _files_not_later(sources: Sources, labels: LabelTable, split: np.ndarray) -> Leak | None:
    counts = []
    for noun, held in _own_files(sources).items():
        if early := rows_not_later(labels, (sources.origin == TRAIN) & (split != TEST), held):
            counts.append(f"{early:,} of the {held.sum():,} rows of the {noun} file")
    message = (
        f"The split is by time, but in {' and '.join(counts)}, {sources.spec.split.column!r} is no later than in the "
        "last training row. Those scores are not a forecast's. Remove the overlap, or put all rows in data.path."
    )
    return Leak(message) if counts else None


def _unseen_ids(sources: Sources, names: Iterable[str], split: np.ndarray) -> dict[str, float]:
    shares, is_test = {}, split == TEST
    for name in names:
        found = overlap(sources, name, split == TRAIN, is_test)
        if found.rows:
            shares[name] = (found.rows - found.shared_rows) / int(is_test.sum())
    return shares


def _own_files(sources: Sources) -> dict[str, np.ndarray]:
    """Returns the rows of the user's test and validation files."""
    given = {source.split for source in sources.all}
    return {noun: sources.origin == part for part, noun in PARTS.items() if part in given}


def _names(users: str | None, ids: Iterable[Evidence]) -> list[str]:
    found = [column.name for column in ids if not column.declared]
    return list(dict.fromkeys([users, *found] if users else found))


def _shared_ids(sources: Sources, name: str, finding: str, fix: str) -> Leak:
    """Words the warning, with an aside on any setting that the user may have taken for a cure."""
    spec, aside = sources.spec, None
    if spec.split.by == "random" and _is_among(sources, name, [spec.group]):
        aside = GROUP_IS_NO_SPLIT
    elif spec.split.by == "random" and _is_among(sources, name, spec.drop):
        aside = DROP_IS_NO_CURE
    return Leak(_joined(finding, aside, MAY_BE_RIGHT, f"To score on new ones, {fix} {_split_settings(name)}"), name)


def _is_among(sources: Sources, name: str | None, names: Iterable[str | None]) -> bool:
    key = sources.conventions.key
    return name is not None and key(name) in map(key, filter(None, names))


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _split_settings(name: str) -> str:
    """Returns the settings of a split by this column, quoted for our command line and then for a shell.

    A warning ends on them, so that no full stop is copied with them.
    """
    is_keyword = name.lower() in ("null", "true", "false", "nan", "inf")
    if is_keyword or not re.fullmatch(r"[^\W\d][\w #.-]*", name):
        name = '"' + name.replace('"', '\\"') + '"'
    return f"data.split.by=group data.split.column={shlex.quote(name)}"
