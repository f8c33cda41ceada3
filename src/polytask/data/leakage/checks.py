"""What the user is told about held-out rows that are not new to the model. Nothing here changes a split."""

import re
import shlex
from collections.abc import Iterable, Sequence

import numpy as np

from polytask.core.errors import listing, warn
from polytask.data.labels.settling import Tasks
from polytask.data.labels.table import LabelTable
from polytask.data.leakage.evidence import Evidence
from polytask.data.leakage.ids import possible_ids
from polytask.data.leakage.overlap import overlap, rows_not_later
from polytask.data.sources import Sources
from polytask.data.spec import TableSpec
from polytask.data.splits import TEST, TRAIN, VAL

PARTS = {TEST: "test", VAL: "validation"}
FEWEST_SHARED = 0.05  # of the rows that a random split holds out; fewer hardly move a score
GROUP_IS_NO_SPLIT = "data.group does not keep groups apart: it adds gauc, and makes intervals resample whole groups."


def check_leakage(sources: Sources, spec: TableSpec, labels: LabelTable, tasks: Tasks) -> dict[str, float]:
    """Warns once at most. Under a time split, gives the share of test rows with an unseen id, by column."""
    possible = possible_ids(sources, spec, labels, tasks.targets)
    unseen_ids = {}
    if spec.split.by == "time":
        message = _files_not_later(sources, spec, labels, tasks.split)
        unseen_ids = _unseen_ids(sources, spec, possible, tasks.split)
    elif spec.split.by == "group":
        message = _shared_with_files(sources, spec, [str(spec.split.column)])
    else:
        ids = [each for each in possible if each.alike_labels and each.is_id]
        ids.sort(key=lambda each: (not each.declared, -each.signs, -each.correlation))
        message = _shared_with_files(sources, spec, _with_group(spec, ids))
        message = message or _shared_by_chance(sources, spec, ids, tasks.split)
    has_said_so = GROUP_IS_NO_SPLIT in (message or "")
    if message:
        warn(message)
    if spec.group and not has_said_so and not _is_split_by_group(sources, spec):
        _note_if_no_gauc(spec.group, tasks)
    return unseen_ids


def _shared_by_chance(sources: Sources, spec: TableSpec, ids: Sequence[Evidence], split: np.ndarray) -> str | None:
    """Of the rows that the random split cut from the training files."""
    cut = {noun: (split == part) & (sources.origin == TRAIN) for part, noun in PARTS.items()}
    noun = next((noun for noun, held in cut.items() if held.any()), None)
    for column in ids if noun else ():
        held = cut[str(noun)]
        shared_rows = overlap(sources, column.name, split == TRAIN, held).shared_rows
        if column.alike_labels and shared_rows >= FEWEST_SHARED * held.sum():
            target, correlation = column.alike_labels
            others = dict.fromkeys(repr(each.name) for each in ids if each.name != column.name)
            also = f" (as {'do' if len(others) > 1 else 'does'} {listing(others, 3)})" if others else ""
            return (
                f"Column {column.name!r} looks like an id{also}, and the split is random: {shared_rows:,} of the "
                f"{held.sum():,} {noun} rows have an id that is also in training, and rows of one id have similar "
                f"{target!r} (intraclass correlation {correlation:.2f}). {_why_it_persists(sources, spec, column.name)}"
                f"That is right if you will predict for these same ids. To score on new ones, set {_setting(column.name)}"
            )
    return None


def _shared_with_files(sources: Sources, spec: TableSpec, names: Iterable[str]) -> str | None:
    """Of the first of these columns that has a value in both a training file and the user's own held-out file."""
    for name in names:
        found = []
        for part, noun in PARTS.items():
            if not (held := sources.origin == part).any():
                continue
            counts = overlap(sources, name, sources.origin == TRAIN, held)
            if counts.shared_ids:
                found.append(
                    f"{counts.shared_ids:,} of the {counts.ids:,} in the {noun} file "
                    f"({counts.shared_rows:,} of its {held.sum():,} rows)"
                )
        if found:
            return (
                f"The training file shares values of {name!r} with held-out rows: {', and '.join(found)}. "
                f"{_why_it_persists(sources, spec, name)}That is right if you will predict for these same ids. To "
                f"score on new ones, keep each in one file, or put all rows in data.path with {_setting(name)}"
            )
    return None


def _files_not_later(sources: Sources, spec: TableSpec, labels: LabelTable, split: np.ndarray) -> str | None:
    found = []
    for part, noun in PARTS.items():
        held = sources.origin == part
        if held.any() and (early := rows_not_later(labels, (sources.origin == TRAIN) & (split != TEST), held)):
            found.append(f"{early:,} of the {held.sum():,} rows of the {noun} file")
    if not found:
        return None
    return (
        f"The split is by time, but {' and '.join(found)} have a {spec.split.column!r} no later than the last training "
        "row, so their scores are not those of a forecast. Remove the overlap, or put all rows in data.path."
    )


def _unseen_ids(sources: Sources, spec: TableSpec, possible: Iterable[Evidence], split: np.ndarray) -> dict[str, float]:
    if not (tests := split == TEST).any():
        return {}
    shares = {}
    for name in _with_group(spec, [each for each in possible if not each.declared and each.is_id]):
        counts = overlap(sources, name, split == TRAIN, tests)
        if counts.rows:
            shares[name] = (counts.rows - counts.shared_rows) / int(tests.sum())
    return shares


def _note_if_no_gauc(group: str, tasks: Tasks) -> None:
    if not any("gauc" in target.metrics for target in tasks.targets):
        warn(
            f"No task has a gauc, which needs two classes. {GROUP_IS_NO_SPLIT} To hold out whole groups, set {_setting(group)}"
        )


def _with_group(spec: TableSpec, ids: Iterable[Evidence]) -> list[str]:
    names = [each.name for each in ids if not each.declared]
    return list(dict.fromkeys([spec.group, *names] if spec.group else names))


def _is_split_by_group(sources: Sources, spec: TableSpec) -> bool:
    return spec.split.by == "group" and _is_among(sources, str(spec.split.column), [spec.group])


def _is_among(sources: Sources, name: str, names: Iterable[str | None]) -> bool:
    return sources.conventions.key(name) in map(sources.conventions.key, filter(None, names))


def _why_it_persists(sources: Sources, spec: TableSpec, name: str) -> str:
    """A sentence on the setting that the user may have taken for a cure."""
    if spec.split.by == "random" and _is_among(sources, name, [spec.group]):
        return f"{GROUP_IS_NO_SPLIT} "
    if spec.split.by == "random" and _is_among(sources, name, spec.drop):
        return "data.drop does not prevent this, since other columns can tell the ids apart. "
    return ""


def _setting(name: str) -> str:
    """The group split by a column, to paste into a shell. It ends a message, so that no full stop is copied with it."""
    reads_as_text = re.fullmatch(r"[^\W\d][\w #.-]*", name) and name.lower() not in (
        "null",
        "true",
        "false",
        "nan",
        "inf",
    )
    if not reads_as_text:
        name = '"' + name.replace('"', '\\"') + '"'
    return f"data.split.by=group data.split.column={shlex.quote(name)}"
