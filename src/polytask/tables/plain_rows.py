"""Encodes a few rows whose cells need no parsing without the database, which takes far longer to start than they do.

Whatever is not plain, such as "1.200,5" in a column of numbers, is left to `scoring.py`, which gives the same inputs.
"""

import math
import re
import threading
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.base import role_named
from polytask.columns.encoding import CellType
from polytask.columns.python_cells import typed_cells
from polytask.core.batch import Inputs
from polytask.core.nesting import with_fields
from polytask.core.text import FALSE, TRUE
from polytask.schema import Schema
from polytask.tables.io.frames import as_arrow, library_of
from polytask.tables.io.joining import warn_of_unmatched
from polytask.tables.joins import KEPT_TITLE
from polytask.tables.plain_files import plain_file
from polytask.tables.transform import RowEncoder, Transform

MOST_CELLS = 50_000  # that Python looks at one by one; past this, the database is faster
NUMBERS = {int, float, np.int64, np.float64}
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?|[ T]\d\d:\d\d)?", re.ASCII)

Columns = dict[str, Any]  # each a sequence of cells, or an array of numbers that are read already


def _is_plain(cell: Any, cell_type: CellType, takes_lists: bool) -> bool:
    """Tells whether `typed_cells` reads a cell as the database would, and the database would not warn of it."""
    python_type = type(cell)
    if cell is None or (python_type is float and math.isnan(cell)):
        return True
    if cell_type == "number":
        return python_type in NUMBERS and not abs(cell) > 1e300
    if cell_type == "flag":
        return (
            cell.lower() in TRUE + FALSE if python_type is str else python_type in (bool, *NUMBERS) and cell in (0, 1)
        )
    if cell_type == "time":
        with suppress(ValueError):  # such as 30 February
            cell = datetime.fromisoformat(cell) if python_type is str and ISO_TIME.fullmatch(cell) else cell
        return type(cell) in (date, datetime) and 1 < cell.year < 9999
    if python_type is str:  # the database would strip only spaces
        return cell.strip() == cell.strip(" ")
    return set(map(type, cell)) <= {str, *NUMBERS} if python_type is list and takes_lists else python_type in NUMBERS


def _is_plain_type(kind: pa.DataType) -> bool:
    """Tells whether Python's value spells as Arrow's does, which float32 does not."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_plain_type(kind.value_type)
    return pa.types.is_integer(kind) or str(kind) in ("double", "string", "large_string", "bool", "null")


class PlainReader:
    """Reads plain rows for one model. It is made once, since the vocabularies take long to index."""

    def __init__(self, schema: Schema, transform: Transform) -> None:
        self.groups, self.transform = schema.groups, transform
        conventions = transform.conventions
        roles = {name: role_named(role) for name, role in transform.columns.items()}
        self._lists = {name for name, role in roles.items() if role.takes_lists}
        self._optional = {feature.column for feature in transform.features if feature.optional}
        keys = dict.fromkeys(transform.key_columns, "text")
        self._cell_types: dict[str, Any] = keys | {name: role.cell_type for name, role in roles.items()}
        self._spellings = {conventions.key(name) for name in self._cell_types}
        self._objects = {name[:at] for name in self._spellings for at, letter in enumerate(name) if letter == "."}
        self._readings = {
            name: {
                "column": name,
                "cell_type": cell_type,
                "missing": conventions.missing_in(name),
                "reads_limits": False,
                "takes_lists": name in self._lists,
                "takes_files": name in roles and roles[name].takes_files,
            }
            for name, cell_type in self._cell_types.items()
        }
        whole = (name for name, cell_type in self._cell_types.items() if cell_type == "number" and name not in keys)
        self._numbers = {name for name in whole if not conventions.missing_in(name)}  # which are read as whole columns
        self._needed = [*roles, *filter(None, [transform.task_column])]
        self.encoder = RowEncoder(transform, lambda row: f"data row {row + 1:,}")
        self._lock = threading.Lock()

    def _columns(self, data: Any) -> Columns | None:
        """Returns the model's columns of rows, a dict of lists, a frame or a file, if they are few and plain."""
        columns = self._as_columns(data)
        if not columns or not all(type(name) is str for name in columns):
            return None
        key = self.transform.conventions.key
        if any(
            key(name) in self._spellings or key(name) in self._objects or name != name.strip()
            for name in columns.keys() - self._cell_types
        ):
            return None
        own = {name: cells for name, cells in columns.items() if name in self._cell_types}
        return own if own and all(self._are_plain(name, cells) for name, cells in own.items()) else None

    def _are_plain(self, name: str, cells: Any) -> bool:
        if isinstance(cells, np.ndarray):
            return not (np.abs(cells) > 1e300).any()
        return all(_is_plain(cell, self._cell_types[name], name in self._lists) for cell in cells)

    def _as_columns(self, data: Any) -> Columns | None:
        most_rows = min(MOST_CELLS // len(self._cell_types), self.encoder.chunk_rows)
        if type(data) is list:
            if self._objects and len(data) <= most_rows and all(type(row) is dict for row in data):
                data = [self._flat(row) for row in data]
            alike = 0 < len(data) <= most_rows and all(
                type(row) is dict and row.keys() == data[0].keys() for row in data
            )
            return {name: [row[name] for row in data] for name in data[0]} if alike else None
        if type(data) is dict:
            lengths = {len(cells) if type(cells) is list else 0 for cells in data.values()}
            return data if len(lengths) == 1 and 0 < lengths.pop() <= most_rows else None
        table = self._as_table(data)
        return None if table is None else self._columns_of(table)

    def _as_table(self, data: Any) -> pa.Table | None:
        conventions = self.transform.conventions
        if library_of(data) not in ("pandas", "polars", "pyarrow"):
            return plain_file(data, self._numbers, self._cell_types.keys() - self._numbers, conventions)
        shape: Any = getattr(data, "shape", ())
        return as_arrow(data, conventions.rules.keeps_types) if len(shape) == 2 and self._is_small(*shape) else None

    def _is_small(self, rows: int, columns: int) -> bool:
        return 0 < rows <= self.encoder.chunk_rows and rows * (columns - len(self._numbers)) <= MOST_CELLS

    def _columns_of(self, table: pa.Table) -> Columns | None:
        if not self._is_small(*table.shape) or len(set(table.column_names)) < table.num_columns:
            return None
        columns: Columns = {}
        for name, cells in zip(table.column_names, table.columns, strict=True):
            if name not in self._cell_types:
                columns[name] = ()
            elif name in self._numbers and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
                columns[name] = cells.to_numpy().astype(float)
            elif _is_plain_type(cells.type):
                columns[name] = cells.to_pylist()
            else:
                return None
        return columns

    def _flat(self, row: dict[str, Any]) -> dict[str, Any]:
        """Replaces a row's objects by their fields."""
        cells = with_fields(row).items()
        return {name: cell for name, cell in cells if name in self._cell_types or not isinstance(cell, dict)}

    def inputs(self, data: Any, context: Any = None, *, takes_unseen: bool) -> Inputs | None:
        """Encodes rows that all share the cells of one row, `context`. Returns None for what the database must read."""
        columns, context = self._columns(data), {} if context is None else self._columns(context)
        if columns is None or context is None or not self._is_complete(context, columns):
            return None
        if any(name in columns or len(cells) != 1 for name, cells in context.items()):
            return None
        rows = len(next(iter(columns.values())))
        shared, own = self._typed(self._joined(context)), self._typed(self._joined(columns))
        typed = shared | own | {name: shared[name] for name in context}
        for name in self._optional - typed.keys():
            typed[name] = typed_cells([None] * rows, self._readings[name])
        with self._lock:
            encoder, task_column = self.encoder, self.transform.task_column
            encoder.forget_rows()
            group = encoder.groups(typed[task_column], self.groups, takes_unseen) if task_column else None
            inputs = encoder.encode(typed, rows, group)
            encoder.report()
        return inputs

    def _is_complete(self, *parts: Collection[str]) -> bool:
        return self._optional.union(*map(self.transform.names_after_joins, parts)).issuperset(self._needed)

    def _joined(self, columns: Columns) -> Columns:
        columns = dict(columns)
        for kept in self.transform.joins:
            names = [name for name in kept.columns if name in self._cell_types and name not in columns]
            if kept.key in columns and names:
                keys = typed_cells(columns[kept.key], self._readings[kept.key] | {"cell_type": "text"})
                found = kept.positions_of(keys.values)
                warn_of_unmatched(KEPT_TITLE, kept.key, keys.values, keys.counts, found)
                positions = found[keys.positions]
                columns |= kept.rows.select(names).take(pa.array(positions, mask=positions < 0)).to_pydict()
        return columns

    def _typed(self, columns: Columns) -> dict[str, Any]:
        return {
            name: cells if isinstance(cells, np.ndarray) else typed_cells(cells, self._readings[name])
            for name, cells in columns.items()
        }
