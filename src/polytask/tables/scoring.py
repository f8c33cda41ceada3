"""Reads a new table with a model's own transform, to predict on, or to score against its labels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.base import role_named
from polytask.columns.python_cells import LISTS
from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.settings import checked
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.cells import from_arrow, select_columns
from polytask.tables.dataset import with_keys
from polytask.tables.io.database import Database, database
from polytask.tables.io.frames import library_of
from polytask.tables.io.raw import EVERY_COLUMN, Loading
from polytask.tables.io.table import Table
from polytask.tables.joins import given_sides, require_replacing, with_kept
from polytask.tables.labels.reading import (
    NO_LABEL,
    check_exposures,
    follow_funnels,
    label_cell,
    labels_in,
    split_key,
    warn_of_broken_funnels,
)
from polytask.tables.labels.sets import warn_of_new_items
from polytask.tables.labels.weights import Weigher, weight_cell
from polytask.tables.sources import labelled_tasks
from polytask.tables.spec import ReadOptions, TaskSpec
from polytask.tables.transform import RowEncoder, Transform
from polytask.tasks.base import Task
from polytask.tasks.checks import task_index


@contextmanager
def opened(
    data: Any, transform: Transform, reading: Mapping[str, Any], every_row: bool = False, keep: Sequence[str] = ()
) -> Iterator[Table]:
    """Opens a table with the model's side tables joined.

    `reading` has the user's `ReadOptions`, and `join` for fresher side tables. For `every_row` and `keep`, see `Loading`.
    """
    with database(frugal=True) as db:
        reader = Reader(db, transform, reading)
        yield reader.with_joins(reader.table(data, every_row, keep))


class Reader:
    """Reads tables as a model's training table was read."""

    def __init__(self, db: Database, transform: Transform, reading: Mapping[str, Any]) -> None:
        options = checked(ReadOptions, {key: value for key, value in reading.items() if key != "join"}, "data")
        self.transform, self.conventions = transform, transform.conventions.with_missing(options.missing)
        self.loading = Loading(db, options, every_row=True, rules=self.conventions.rules)
        self.fresh = given_sides(replace(self.loading, every_row=False), reading.get("join"), self.conventions)
        require_replacing(self.fresh, transform.joins)

    def table(self, data: Any, every_row: bool = True, keep: Sequence[str] = (), title: str = "") -> Table:
        loading = replace(self.loading, every_row=every_row, keep=keep)
        return Table(loading, as_rows(data, self.transform, keep), self.conventions, title=title)

    def whole_table(self, data: Any) -> Table:
        """Loads a table with the originals of all its columns."""
        return Table(replace(self.loading, keep=EVERY_COLUMN), as_rows(data, self.transform), self.conventions)

    def with_joins(self, table: Table) -> Table:
        return with_kept(table, self.loading, self.transform.joins, self.fresh)


def as_rows(data: Any, transform: Transform, keep: Sequence[str] = ()) -> Any:
    """Makes a table of `data`. A dict is one row if all its lists belong to list columns.

    An empty table gets the model's columns. A frame's index is a column where the model needs one of its name.
    """
    if (isinstance(data, list | dict) and not data) or getattr(data, "shape", None) == (0, 0):
        names = dict.fromkeys([*transform.columns, *filter(None, [transform.task_column]), *keep])
        return pa.table({name: pa.array([], pa.string()) for name in names})
    key = transform.conventions.key
    if library_of(data) == "pandas" and hasattr(data, "columns") and any(data.index.names):
        lacking = set(map(key, transform.lacking_columns(transform.names_after_joins(map(str, data.columns)))))
        lacking -= {key(str(name)) for name in data.columns}
        levels = [name for name in data.index.names if isinstance(name, str) and key(name) in lacking]
        return data.assign(**{name: data.index.get_level_values(name) for name in levels}) if levels else data
    if not isinstance(data, dict):
        return data

    def takes_lists(name: str) -> bool:
        return any(
            role_named(feature.role).takes_lists and key(feature.column) == key(name) for feature in transform.features
        )

    def is_one_cell(name: Any, value: Any) -> bool:
        if isinstance(value, LISTS) and takes_lists(str(name)):
            return not any(isinstance(item, LISTS) for item in value)
        if isinstance(value, Mapping):
            return any(key(column).startswith(f"{key(str(name))}.") for column in transform.columns)
        return isinstance(value, str | bytes) or not hasattr(value, "__len__")

    return [data] if all(is_one_cell(*pair) for pair in data.items()) else data


def stream_inputs(table: Table, schema: Schema, transform: Transform, takes_unseen: bool = False) -> Iterator[Inputs]:
    """Encodes the rows in order, `transform.chunk_rows` at a time."""
    transform.require_columns(table)
    task_cell = transform.task_column and table.read(transform.task_column, "text")
    select = ", ".join(filter(None, [*select_columns([table], transform.columns), task_cell]))
    encoder = RowEncoder(transform, table.where)
    for chunk in table.db.chunks(f"SELECT {select} FROM {table.relation}", transform.chunk_rows):
        tasks = from_arrow(chunk.columns[-1], "text") if transform.task_column else None
        yield encoder(chunk, encoder.groups(tasks, schema.groups, takes_unseen) if tasks else None)
    encoder.report()


def read_split(
    table: Table, schema: Schema, transform: Transform, tasks: Sequence[str] = (), takes_unseen: bool = False
) -> Split:
    """Encodes the whole table with its labels, for the named targets or for all that it has labels for."""
    asked = [transform.labels[task_index(schema.targets, name, "tasks")] for name in tasks]
    present = labelled_tasks(table, tuple(asked) or transform.labels)
    warn_of_new_items(table, () if asked else present)
    pairs = list(zip(transform.labels, schema.targets, strict=True))
    cells = [label_cell(table, _as_trained(spec, target)) if spec in present else NO_LABEL for spec, target in pairs]
    selected = [f"{cell.sql} AS y{at}" for at, cell in enumerate(cells)]
    selected += [f"{cell.qualifier} AS q{at}" for at, cell in enumerate(cells) if cell.qualifier]
    labels = table.db.arrow(f"SELECT {', '.join(selected)} FROM {table.extended}")
    values, qualifiers = labels_in(schema.targets, labels, table.where)
    warn_of_broken_funnels(schema.targets, follow_funnels(schema.targets, schema.chains, values))
    if np.isnan(values).all():
        raise PolytaskError(f"{table.title} has no labelled row to score. Use predict for unlabelled rows.")
    weights = np.stack([_weights(table, *pair, column) for pair, column in zip(pairs, values.T, strict=True)], 1)
    inputs = Inputs.concatenate(list(stream_inputs(table, schema, transform, takes_unseen)))
    split = Split.of(schema, inputs, values, np.arange(table.rows), weights, qualifiers)
    check_exposures(schema, split, table.where)
    return with_keys(split, transform.split_by, *_keys(table, transform))


def _keys(table: Table, transform: Transform) -> tuple[pa.ChunkedArray | None, pa.ChunkedArray | None]:
    """Returns the cells of `data.group` and of the column that split the rows in training, if the table has them."""

    def cells(sql: str) -> pa.ChunkedArray:
        return table.db.column(f"SELECT {sql} FROM {table.extended}")

    user = key = None
    if (name := transform.gauc_column) and name in table:
        user = cells(table.read(name, "text"))
    if (name := transform.split_column) and name in table:
        key = cells(split_key(table, name, transform.split_by, table.cell_type(name) == "time"))
    return user, key


def _as_trained(spec: TaskSpec, target: Task) -> TaskSpec:
    """Sets the task's kind, unless its classes were numbers. Those stay numbers, so that 1,0 is the class 1."""
    return spec if target.label_type in ("integer", "float") else spec.model_copy(update={"kind": target.kind})


def _weights(table: Table, spec: TaskSpec, target: Task, values: np.ndarray) -> np.ndarray:
    row_weights, weigher = np.ones(len(values)), Weigher(spec, target)
    if spec.weight and not np.isnan(values).all():
        cell = weight_cell(table, spec, required=False)
        row_weights = table.db.column(f"SELECT {cell} FROM {table.relation}").to_numpy()
    row_weights = np.where(row_weights >= 0, row_weights, 0)
    if not row_weights[~np.isnan(values)].any():
        return row_weights
    weigher.add(values, row_weights)
    return weigher(values, row_weights)
