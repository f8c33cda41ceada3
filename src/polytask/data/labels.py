"""Reading each target's labels, and working out what kind of task they make."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.schema import Kind, Task
from polytask.data.cells import Counted, categories, renumber
from polytask.data.portable import MISSING, category_key, fold, truth
from polytask.data.reading.expressions import columns_in, evaluate
from polytask.data.reading.table import Table, find_column
from polytask.data.spec import TaskSpec

MAX_CLASSES = 1_000
FEW_CLASSES = 10  # whole numbers that count up from 0 or 1 this far are taken for classes


def label_key(text: str | None) -> str | None:
    if text is None or fold(text) in MISSING or (text.startswith("#") and text.endswith(("!", "N/A"))):
        return None
    return category_key(text)


def columns_of(tables: Sequence[Table], text: str, key: str) -> list[str]:
    """The columns behind a `label` or `where`, which is a column's name or SQL."""
    names = None if any(text in table for table in tables) else columns_in(tables[0].db, text)
    if names is None and any(mark in text for mark in "<>=(") and not any(text in table for table in tables):
        raise PolytaskError(
            f"{text!r} ({key}) is neither a column nor one SQL expression over a row. "
            "Put column names in double quotes and text in single quotes."
        )
    return [find_column(tables, name, key) for name in names or [text]]


def has_label(table: Table, spec: TaskSpec) -> bool:
    return spec.label in table or all(name in table for name in columns_in(table.db, spec.label) or [spec.label])


def label_cell(table: Table, spec: TaskSpec) -> tuple[str, str]:
    """SQL over `table.extended` for a target's label, null where `where` does not hold, and its type."""
    columns_of([table], spec.label, f"the label of task {spec.name!r}")
    if spec.label not in table:
        cast = "::DOUBLE" * (spec.kind == "regression")
        cell, numeric = evaluate(table, spec.label, f"the label of {spec.name!r}", cast)
    elif spec.kind == "regression":
        cell, numeric = table.read(spec.label, "numeric"), True
    elif numeric := spec.kind is None and table.role(spec.label) == "numeric":
        fix = f"Mend it, or say what the task is: data.tasks=[{{name: {spec.name}, kind: regression}}] (or multiclass)."
        cell = table.read(spec.label, "numeric", refusal=fix)
    else:
        cell = table.read(spec.label, "categorical")
    if spec.where is not None:
        columns_of([table], spec.where, f"`where` of task {spec.name!r}")
        if spec.where in table:
            holds = table.read(spec.where, "boolean")
        else:
            holds = evaluate(table, spec.where, f"`where` of {spec.name!r}", "::BOOLEAN")[0]
        cell = f"CASE WHEN {holds} THEN {cell} END"
    kind = "DOUBLE" if numeric else "VARCHAR"
    return f"({cell})::{kind}", kind


def _classes(cells: Counted) -> tuple[list[str], np.ndarray]:
    """The classes, and how many rows each has."""
    names, codes = categories(cells.values.cast(pa.string()), label_key, cells.counts)
    truths = [truth(name) for name in names]
    if None not in truths:  # yes, Y and true are one class
        known = [names[truths.index(value)] for value in (False, True) if value in truths]
        names, codes = known, renumber(names, codes, known, truth)
    return names, np.bincount(codes[codes >= 0], cells.counts[codes >= 0]).astype(int)


def infer_task(spec: TaskSpec, cells: Counted) -> Task:
    """The task that these cells make. A regression task still lacks its scale."""
    if (spec.kind or _numeric_kind(cells.values)) == "regression":
        if spec.positive is not None or spec.class_weight is not None:
            raise PolytaskError(
                f"{spec.name!r} is a regression task: remove `positive` and `class_weight`, or set `kind`."
            )
        return Task(name=spec.name, kind="regression", given=spec.given)
    names, sizes = _classes(cells)
    if len(names) < 2:
        found = f"only one value, {names[0]!r}" if names else "no values"
        raise PolytaskError(f"The label of {spec.name!r} has {found}: nothing to learn. Check it, or remove the task.")
    if len(names) > MAX_CLASSES or (len(names) > 20 and len(names) > sizes.sum() / 2):
        raise PolytaskError(
            f"The label of {spec.name!r} has {len(names):,} classes in {sizes.sum():,} rows, such as {listing(names, 3)}. "
            f"The limit is {MAX_CLASSES:,}, with two rows each. Merge classes, or set `kind: regression` for numbers."
        )
    kind = spec.kind or ("binary" if len(names) == 2 or spec.positive is not None else "multiclass")
    if kind == "binary":
        return Task(name=spec.name, kind=kind, classes=_negative_and_positive(spec, names, sizes), given=spec.given)
    if spec.positive is not None:
        raise PolytaskError(f"{spec.name!r} is a multiclass task: remove `positive`.")
    if rare := [repr(name) for name, size in zip(names, sizes, strict=True) if size < 3]:
        warn(f"Task {spec.name!r} has classes with under 3 rows: {listing(rare, 5)}. If they are typos, mend them.")
    return Task(name=spec.name, kind=kind, classes=tuple(names), given=spec.given)


def _numeric_kind(cells: pa.ChunkedArray) -> Kind | None:
    if cells.type != pa.float64():
        return None
    values = np.unique(cells.to_numpy())
    values = values[~np.isnan(values)]
    if len(values) <= 2:
        return "binary"
    counts_up = values[0] in (0, 1) and len(values) <= FEW_CLASSES and (np.diff(values) == 1).all()
    return "multiclass" if counts_up else "regression"


def _negative_and_positive(spec: TaskSpec, names: list[str], sizes: np.ndarray) -> tuple[str, str]:
    """The positive class is the one named, or else yes, the larger number or the rarer text."""
    if len(names) > 2:
        raise PolytaskError(
            f"The binary task {spec.name!r} has {len(names)} values: {listing(names, 6)}. "
            f"Mend them, or use SQL as the label, such as: {spec.label} = '{names[-1]}'."
        )
    if spec.positive is not None:
        at = class_index(names, spec.positive, f"`positive` of task {spec.name!r}")
    elif {truth(name) for name in names} == {False, True}:
        at = int(truth(names[1]) is True)
    elif all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in names):
        at = 1
    else:
        at = int(sizes[1] <= sizes[0])
    return names[1 - at], names[at]


def class_index(classes: Sequence[str], name: str, key: str) -> int:
    at = int(renumber([name], np.array(0), classes, _matcher(classes)))
    if at < 0:
        raise PolytaskError(f"Unknown class {name!r} in {key}. {suggest(name, classes)}")
    return at


def _matcher(classes: Sequence[str]) -> Callable[[str], object]:
    """Classes that mean no and yes match any spelling of those."""
    return truth if len(classes) == 2 and {truth(name) for name in classes} == {False, True} else category_key


def label_values(task: Task, cells: pa.Array | pa.ChunkedArray, first_row: int = 0) -> np.ndarray:
    """Class indices or values in the label's own units, as float64, NaN where missing."""
    if task.kind == "regression":
        return np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    names, codes = categories(cells.cast(pa.string()), label_key)
    indices = renumber(names, codes, task.classes, _matcher(task.classes))
    if len(unknown := np.flatnonzero((indices < 0) & (codes >= 0))):
        raise PolytaskError(
            f"Data row {first_row + unknown[0] + 1:,} has the label {names[codes[unknown[0]]]!r}, and task {task.name!r} knows "
            f"only {listing(task.classes)}. Mend it or leave it empty."
        )
    return np.where(indices < 0, np.nan, indices)


def follow_funnels(targets: Sequence[Task], chains: Sequence[Sequence[int]], values: np.ndarray) -> np.ndarray:
    """Leave each later step of a funnel labelled only where the step before it is 1. Counts the positives lost."""
    broken = np.zeros(len(targets), int)
    for chain in sorted((chain for chain in chains if len(chain) > 1), key=len):
        *_, parent, step = chain
        if any(targets[index].kind != "binary" for index in chain):
            raise PolytaskError(
                f"{targets[step].name!r} is `given` {targets[parent].name!r}, but a funnel's steps must be binary. "
                f"To train on some rows only, use `where`."
            )
        broken[step] = ((values[:, chain[:-1]] == 0).any(1) & (values[:, step] == 1)).sum()
        values[values[:, parent] != 1, step] = np.nan
    return broken


def warn_of_broken_funnels(targets: Sequence[Task], broken: np.ndarray) -> None:
    for target, rows in zip(targets, broken.tolist(), strict=True):
        if rows:
            warn(
                f"The funnel breaks in {count(rows, 'row')}: {target.name!r} is positive without "
                f"{target.given!r}. They count as not having reached it."
            )
