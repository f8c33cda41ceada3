"""Reads and checks the labels of one table, for training and for scoring."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.encoding import Texts
from polytask.columns.molecules import scaffolds
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.seeds import derive
from polytask.core.text import MISSING, fold
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.cells import distinct
from polytask.tables.io.expressions import columns_of, condition, evaluate
from polytask.tables.io.layout import DASHES
from polytask.tables.io.table import Table
from polytask.tables.labels.sets import has_item
from polytask.tables.spec import TaskSpec
from polytask.tasks.base import Task, kind_named
from polytask.tasks.checks import require_funnel
from polytask.tasks.classification import class_indices
from polytask.tasks.labels import LabelType


class LabelCell(NamedTuple):
    sql: str  # over `table.extended`; null where `where` does not hold
    is_number: bool
    label_type: LabelType | None  # None in a text file, whose cells have no type
    is_categorical: bool = False  # by its own type, so that even NA is a class
    order: Sequence[str] = ()  # of an ordered Categorical
    signs: Sequence[str] = ()  # the dashes that are classes, since + is one
    qualifier: str | None = None  # SQL for the text beside each label: < or >, and then the cell of its `event`
    has_bounds: bool = False


NO_LABEL = LabelCell("NULL::DOUBLE", True, None)


def is_missing_label(text: str | None) -> bool:
    return text is None or fold(text) in MISSING or (text.startswith("#") and text.endswith(("!", "N/A")))


def label_cell(table: Table, spec: TaskSpec, trained_on_numbers: bool = False) -> LabelCell:
    """Returns how to read a task's label. With `trained_on_numbers`, the training file has shown it to be a number."""
    columns_of([table], spec.label, f"the label of task {spec.name!r}")
    is_categorical, order = False, table.order(spec.label) if spec.label in table else ()
    takes_numbers = trained_on_numbers or (spec.kind is not None and not kind_named(spec.kind).has_classes)
    signs: Sequence[str] = ()
    sides = None
    if spec.item is not None:
        cell, numeric = has_item(table, spec), False
        label_type: LabelType | None = "boolean"
    elif spec.label not in table:
        cast = "::DOUBLE" if takes_numbers else ""
        cell, sql_type = evaluate(table, spec.label, f"the label of {spec.name!r}", cast)
        label_type = _label_type(sql_type)
        numeric = label_type in ("integer", "float")
        _check_bounds_in_sql(table, spec, numeric)
    else:
        sql_type = table.sql_type(spec.label)
        label_type = None if table.raw.separator and sql_type == "VARCHAR" else _label_type(sql_type)
        is_categorical = table.declared(spec.label) == "categorical"
        looks_numeric = spec.kind is None and not is_categorical and table.cell_type(spec.label) == "number"
        numeric = takes_numbers or looks_numeric
        fix = f"Mend it, or say what the task is: data.tasks=[{{name: {spec.name}, kind: regression}}] (or multiclass)."
        if trained_on_numbers and table.cell_type(spec.label) == "flag":
            cell = table.read(spec.label, "flag")
        else:
            is_inferred = looks_numeric or (trained_on_numbers and spec.kind is None)
            cell = table.read(spec.label, "number" if numeric else "text", fix if is_inferred else None)
        signs, sides = _signs(table, spec.label), table.sides(spec.label) if numeric else None
    if spec.where is not None:
        holds = condition(table, spec.where, f"`where` of task {spec.name!r}")
        cell = f"CASE WHEN {holds} THEN {cell} END"
    sql = f"({cell})::{'DOUBLE' if numeric else 'VARCHAR'}"
    said = [part for part in (sides, spec.event and _event(table, spec, spec.event)) if part]
    qualifier = f"nullif(concat({', '.join(said)}), '')" if said else None
    return LabelCell(sql, numeric, label_type, is_categorical, order, signs, qualifier, bool(sides))


def _event(table: Table, spec: TaskSpec, event: str) -> str:
    columns_of([table], event, key := f"`event` of task {spec.name!r}")
    return table.read(event, "text") if event in table else evaluate(table, event, key, "::VARCHAR")[0]


def _check_bounds_in_sql(table: Table, spec: TaskSpec, gives_numbers: bool) -> None:
    for name in columns_of([table], spec.label, "label"):
        if table.cell_type(name) == "number" and (sides := table.sides(name)):
            found = f"{table.first(name, f'{sides} IS NOT NULL')}, a bound, which the SQL of {spec.name!r}"
            if gives_numbers:
                raise PolytaskError(
                    f"{found} would take for a number. Name the column itself as the label; for its logarithm, with "
                    "kind: log_regression."
                )
            warn(f"{found} reads as its number. Check that this gives the right class.")


def _signs(table: Table, name: str) -> Sequence[str]:
    """Returns the dashes that are classes. A dash stands for a missing label, but not beside +, ++ or 1+."""
    profile = table.profile(name) if table.conventions.rules.signs_are_classes else None
    return DASHES if profile and any(re.fullmatch(r"1?\++", text) for text in profile.texts) else ()


def _label_type(sql_type: str) -> LabelType:
    if sql_type.endswith(("INT", "INTEGER")):
        return "integer"
    if sql_type.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
        return "float"
    return "boolean" if sql_type == "BOOLEAN" else "date" if sql_type in ("DATE", "TIMESTAMP") else "text"


def label_values(task: Task, cells: pa.Array | pa.ChunkedArray, where: Callable[[int], str]) -> np.ndarray:
    """Class indices or values in the label's own units, as float64, NaN where missing. `where` names a row."""
    if not task.has_classes:
        values = np.array(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
        task.check_range(values, where)
        task.check_labels(values)
        return np.asarray(task.transformed(values))
    texts, positions = distinct(cells.cast(pa.string()))
    indices = class_indices(texts, task.classes)
    is_unknown = (indices < 0) & ~np.array([is_missing_label(text) for text in texts], bool)
    if len(rows := np.flatnonzero(is_unknown[positions])):
        raise PolytaskError(
            f"Task {task.name!r} has the label {texts[positions[rows[0]]]!r} in {where(rows[0])}, and "
            f"knows only {listing(task.classes)}. Mend it or leave it empty."
        )
    return np.where(indices < 0, np.nan, indices)[positions]


def labels_in(
    targets: Sequence[Task], cells: pa.Table | pa.RecordBatch, where: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads the columns y0, y1, ... as `label_values` [N, S], and any q0, q1, ... as their qualifiers."""
    values = np.stack([label_values(task, cells[f"y{at}"], where) for at, task in enumerate(targets)], 1)
    qualifiers, names = np.zeros(values.shape, np.int8), set(cells.column_names)
    qualified = [at for at, task in enumerate(targets) if f"q{at}" in names or task.label_shape or task.has_bounds]
    for at in qualified:
        rows = np.flatnonzero(~np.isnan(values[:, at]))
        texts, positions = distinct(
            cells[f"q{at}"].take(rows) if f"q{at}" in names else pa.nulls(len(rows), pa.string())
        )
        numbers = np.empty(len(texts))
        for place, text in enumerate(texts):
            try:
                numbers[place] = targets[at].qualifier_of(text)
            except ValueError as error:
                row = rows[np.argmax(positions == place)]
                raise PolytaskError(f"Task {targets[at].name!r}, {where(row)}: {error}.") from None
        values[rows[np.isnan(numbers[positions])], at] = np.nan
        qualifiers[rows, at] = np.nan_to_num(numbers[positions])
    return values, qualifiers if qualified else None


def follow_funnels(targets: Sequence[Task], chains: Sequence[Sequence[int]], values: np.ndarray) -> np.ndarray:
    """Leaves each later step of a funnel labelled only where the step before it is 1. Counts the positives lost."""
    broken = np.zeros(len(targets), int)
    for chain in sorted((chain for chain in chains if len(chain) > 1), key=len):
        *_, parent, step = chain
        require_funnel([targets[index] for index in chain])
        broken[step] = ((values[:, chain[:-1]] == 0).any(1) & (values[:, step] > 0)).sum()
        values[values[:, parent] != 1, step] = np.nan
    return broken


def warn_of_broken_funnels(targets: Sequence[Task], broken: np.ndarray) -> None:
    for target, rows in zip(targets, broken.tolist(), strict=True):
        if rows:
            warn(
                f"The funnel breaks in {count(rows, 'row')}: {target.name!r} is positive without "
                f"{target.given!r}. They count as not having reached it."
            )


def _scaffolds(cells: Texts) -> pa.Array:
    """Gives digests, since clusters are matched whatever their case."""
    return pa.array([scaffold and f"s{derive(scaffold):x}" for scaffold in scaffolds(cells)], pa.string())


def split_key(table: Table, name: str, by: str, is_date: bool) -> str:
    """Returns SQL over `table.extended` for what splits the rows: a cluster as text, or a time in seconds."""
    if by == "scaffold":
        return table.mapped(name, _scaffolds)
    if by == "group":
        return table.read(name, "text")
    return f"epoch({table.read(name, 'time')})" if is_date else table.read(name, "number")


def check_exposures(schema: Schema, rows: Split, where: Callable[[int], str]) -> None:
    """Raises unless each labelled row has an exposure above 0, or one of 0 and no count. `where` names a row."""
    for target, column in schema.exposures.items():
        exposures, counts = rows.rows.inputs["exposure"][:, column].numpy(), rows.values[:, target]
        is_sound = np.isnan(counts) | (exposures > 0) | ((exposures == 0) & (counts == 0))
        if not is_sound.all():
            row, name = int(is_sound.argmin()), schema.inputs["exposure"][column].column
            found = "no exposure" if np.isnan(exposures[row]) else f"the exposure {exposures[row]:g}"
            raise PolytaskError(
                f"Task {schema.targets[target].name!r} has the count {counts[row]:g} and {found} in {where(row)}. "
                f"Mend column {name!r}, or leave such rows out: where: {name} > 0."
            )
