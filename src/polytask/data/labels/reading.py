"""Reading each target's labels, and working out what kind of task they make."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.schema import Kind, LabelType, Task
from polytask.data.cells import Counted, categories, distinct, find_all, means_yes_and_no, warn_of_spellings
from polytask.data.io.expressions import columns_in, evaluate
from polytask.data.io.table import Table, find_column
from polytask.data.portable import MISSING, fold, numbers_among, truth, verbatim_key
from polytask.data.spec import TaskSpec

MAX_CLASSES = 1_000
FEW_CLASSES = 10  # whole numbers that count up from 0 or 1 this far are taken for classes


class LabelCell(NamedTuple):
    sql: str  # over `table.extended`; null where `where` does not hold
    is_number: bool
    label_type: LabelType | None  # None in a text file, whose cells have no type
    is_categorical: bool = False  # by its own type, so that even NA is a class


NO_LABEL = LabelCell("NULL::DOUBLE", True, None)


def is_missing_label(text: str | None) -> bool:
    return text is None or fold(text) in MISSING or (text.startswith("#") and text.endswith(("!", "N/A")))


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


def label_cell(table: Table, spec: TaskSpec) -> LabelCell:
    columns_of([table], spec.label, f"the label of task {spec.name!r}")
    is_categorical = False
    if spec.label not in table:
        cast = "::DOUBLE" * (spec.kind == "regression")
        cell, sql_type = evaluate(table, spec.label, f"the label of {spec.name!r}", cast)
        label_type: LabelType | None = _label_type(sql_type)
        numeric = label_type in ("integer", "float")
    else:
        sql_type = table.sql_type(spec.label)
        label_type = None if table.raw.separator and sql_type == "VARCHAR" else _label_type(sql_type)
        is_categorical = table.declared(spec.label) == "categorical"
        looks_numeric = spec.kind is None and not is_categorical and table.role(spec.label) == "numeric"
        numeric = spec.kind == "regression" or looks_numeric
        fix = f"Mend it, or say what the task is: data.tasks=[{{name: {spec.name}, kind: regression}}] (or multiclass)."
        cell = table.read(spec.label, "numeric" if numeric else "categorical", fix if looks_numeric else None)
    if spec.where is not None:
        columns_of([table], spec.where, f"`where` of task {spec.name!r}")
        if spec.where in table:
            holds = table.read(spec.where, "boolean")
        else:
            holds = evaluate(table, spec.where, f"`where` of {spec.name!r}", "::BOOLEAN")[0]
        cell = f"CASE WHEN {holds} THEN {cell} END"
    return LabelCell(f"({cell})::{'DOUBLE' if numeric else 'VARCHAR'}", numeric, label_type, is_categorical)


def _label_type(sql_type: str) -> LabelType:
    if sql_type.endswith(("INT", "INTEGER")):
        return "integer"
    if sql_type.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
        return "float"
    return "boolean" if sql_type == "BOOLEAN" else "date" if sql_type in ("DATE", "TIMESTAMP") else "text"


def _type_of_texts(classes: Sequence[str]) -> LabelType:
    """The type that pandas gives such a column of a text file, unless that would change or merge its values."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
        return "integer"
    if all(re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", name) for name in classes):
        return "float" if len(set(numbers_among(classes))) == len(classes) else "text"
    return "boolean" if {name.lower() for name in classes} == {"false", "true"} else "text"


def _markers_that_are_classes(spec: TaskSpec, cells: Counted, verbatim: bool) -> set[str]:
    """NA means missing, but not beside codes such as EU and APAC. Among words that is never sure, so it is said."""
    rows = dict(zip(cells.values.to_pylist(), cells.counts.tolist(), strict=True))
    markers = sorted(text for text in rows if text is not None and is_missing_label(text))
    words = [text for text in rows if not is_missing_label(text)]
    if verbatim:
        return set(markers)
    if not markers or means_yes_and_no(words) or len(numbers_among(words)) == len(words):
        return set()
    among_codes = "NA" in markers and all(re.fullmatch(r"[A-Z][A-Z\d_-]{1,5}", word) for word in words)
    if among_codes:
        markers.remove("NA")
        warn(
            f"The label of {spec.name!r} has 'NA' in {count(rows['NA'], 'row')}, beside {listing(words, 3)}. "
            "Read as a class; if it means missing, set data.missing=[NA]."
        )
    if markers:
        warn(
            f"The label of {spec.name!r} has {listing(map(repr, markers), 3)} in "
            f"{count(sum(map(rows.__getitem__, markers)), 'row')}. Read as missing, so they do not train this task; "
            f"data.verbatim=[{spec.label}] makes every text a class."
        )
    return {"NA"} if among_codes else set()


def _classes(spec: TaskSpec, cells: Counted, verbatim: bool, format1: bool) -> tuple[list[str], np.ndarray]:
    """The classes, and how many rows each has."""
    cells = cells._replace(values=cells.values.cast(pa.string()))
    kept = set() if format1 else _markers_that_are_classes(spec, cells, verbatim)

    def key(text: str | None) -> str | None:
        return None if is_missing_label(text) and text not in kept else cells.key(text) or text

    names, codes = categories(cells.values, key, cells.counts)
    sizes = np.bincount(codes[codes >= 0], cells.counts[codes >= 0]).astype(int)
    truths = [truth(name) for name in names]
    if None in truths or not (format1 or (means_yes_and_no(names) and _is_spelt_loosely(names, cells))):
        warn_of_spellings(spec.label, [text for text in cells.values.to_pylist() if key(text)], cells.key)
        return names, sizes
    present = [value for value in (False, True) if value in truths]  # yes, Y and true are one class
    sizes = np.array([sizes[np.array(truths) == value].sum() for value in present])
    return [names[truths.index(value)] for value in present], sizes


def _is_spelt_loosely(names: Sequence[str], cells: Counted) -> bool:
    """Not the codes 1 and 01, nor Yes and yes under `data.verbatim`. But 1 and 1.0 are both yes."""
    if cells.key is verbatim_key:
        return len(names) == 2
    return not any(re.fullmatch(r"0\d+", name) for name in names) or len(names) == 2


def infer_task(spec: TaskSpec, cells: Counted, source: LabelCell, format1: bool) -> Task:
    """The task that these cells make. A regression task still lacks its scale."""
    if (spec.kind or _numeric_kind(cells.values)) == "regression":
        if spec.positive is not None or spec.class_weight is not None:
            raise PolytaskError(
                f"{spec.name!r} is a regression task: remove `positive` and `class_weight`, or set `kind`."
            )
        return Task(name=spec.name, kind="regression", given=spec.given)
    names, sizes = _classes(spec, cells, source.is_categorical or cells.key is verbatim_key, format1)
    if len(names) < 2:
        found = f"only one value, {names[0]!r}" if names else "no values"
        raise PolytaskError(f"The label of {spec.name!r} has {found}: nothing to learn. Check it, or remove the task.")
    if len(names) > MAX_CLASSES or (len(names) > 20 and len(names) > sizes.sum() / 2):
        raise PolytaskError(
            f"The label of {spec.name!r} has {len(names):,} classes in {sizes.sum():,} rows, such as {listing(names, 3)}. "
            f"The limit is {MAX_CLASSES:,}, with two rows each. Merge classes, or set `kind: regression` for numbers."
        )
    kind = spec.kind or ("binary" if len(names) == 2 or spec.positive is not None else "multiclass")
    label_type = "text" if format1 else source.label_type or _type_of_texts(names)
    task = Task(name=spec.name, kind=kind, classes=tuple(names), label_type=label_type, given=spec.given)
    if kind == "binary":
        return task.model_copy(update={"classes": _negative_and_positive(spec, names, sizes)})
    if spec.positive is not None:
        raise PolytaskError(f"{spec.name!r} is a multiclass task: remove `positive`.")
    if rare := [repr(name) for name, size in zip(names, sizes, strict=True) if size < 3]:
        warn(f"Task {spec.name!r} has classes with under 3 rows: {listing(rare, 5)}. If they are typos, mend them.")
    return task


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
    at = int(_class_indices([name], classes)[0])
    if at < 0:
        raise PolytaskError(f"Unknown class {name!r} in {key}. {suggest(name, classes)}")
    return at


def _class_indices(texts: Sequence[str | None], classes: Sequence[str]) -> np.ndarray:
    """-1 for no class. Classes that mean no and yes match any spelling of those."""
    truths = [truth(name) for name in classes]
    if truths in ([False, True], [True, False]):
        return np.array([-1 if truth(text) is None else truths.index(truth(text)) for text in texts], np.int64)
    return find_all(texts, classes)


def label_values(task: Task, cells: pa.Array | pa.ChunkedArray, first_row: int = 0) -> np.ndarray:
    """Class indices or values in the label's own units, as float64, NaN where missing."""
    if task.kind == "regression":
        return np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
    texts, positions = distinct(cells.cast(pa.string()))
    indices = _class_indices(texts, task.classes)
    is_unknown = (indices < 0) & ~np.array([is_missing_label(text) for text in texts], bool)
    if len(rows := np.flatnonzero(is_unknown[positions])):
        raise PolytaskError(
            f"Data row {first_row + rows[0] + 1:,} has the label {texts[positions[rows[0]]]!r}, and task {task.name!r} "
            f"knows only {listing(task.classes)}. Mend it or leave it empty."
        )
    return np.where(indices < 0, np.nan, indices)[positions]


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
