"""Selects columns as their roles take them, and turns Arrow's columns into categories and into what encoders take."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.base import Role, role_named
from polytask.columns.encoding import CellType, Texts
from polytask.core.spellings import key_that_suits
from polytask.core.text import Key
from polytask.tables.io.containers import NUMBER_LIST, as_vector, spelt
from polytask.tables.io.database import literal
from polytask.tables.io.table import Table

LONG_VECTOR = 10  # numbers, from which a digest is no longer than their text
SQL_TYPES: dict[CellType, str] = {"number": "DOUBLE", "flag": "BOOLEAN", "time": "TIMESTAMP", "text": "VARCHAR"}


class Counted(NamedTuple):
    """Holds a column's distinct values, the rows that have each, and what makes two of them the same."""

    values: pa.ChunkedArray
    counts: np.ndarray
    key: Key


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct values, None among them, and each cell's position in that list."""
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    encoded = whole.dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def categories(
    cells: pa.Array | pa.ChunkedArray, key: Key | None = None, counts: np.ndarray | None = None
) -> tuple[list[str], np.ndarray]:
    """Returns the sorted categories, each in its commonest spelling, and each cell's index (-1 if missing)."""
    texts, positions = distinct(cells)
    keys = list(map(key or key_that_suits(texts), texts))
    spelling = {keys[at]: texts[at] for at in np.argsort(np.bincount(positions, counts), kind="stable")}
    ordered = sorted((category for category in spelling if category is not None), key=_numbers_first)
    index: dict[str | None, int] = {category: at for at, category in enumerate(ordered)}
    names = [_plain(spelling[category], category) for category in ordered]
    return names, np.array([index.get(category, -1) for category in keys], np.int64)[positions]


def as_ids(names: Sequence[str]) -> pa.Array:
    """Integers, if all are written as such."""
    texts = pa.array(names, pa.string())
    return texts.cast(pa.int64()) if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names) else texts


def _numbers_first(key: str) -> tuple[float, str]:
    return (float(key) if key.lstrip("-").replace(".", "", 1).isdecimal() else np.inf, key)


def _plain(spelling: str, key: str) -> str:
    """Calls a whole number 3, whichever type the reader gave its column."""
    return key if spelling == f"{key}.0" else spelling


def real_lists(table: Table, name: str, role: Role) -> str | None:
    """Returns SQL for a column as the lists that a role takes, or None if it has none or the role takes none."""
    if not role.takes_lists:
        return None
    cell, sql_type = table.loaded(name)
    if role.item_type == "text":
        return table.items(name)
    return as_vector(cell, sql_type) if NUMBER_LIST.fullmatch(sql_type) else None


def _files(table: Table, name: str) -> str:
    """Returns SQL for each cell as bytes or as text, with the folder that a path starts from."""
    cell, sql_type = table.loaded(name)
    filled = f"octet_length({cell}) > 0" if sql_type == "BLOB" else f"{cell} IS NOT NULL"
    content, text = (cell, "NULL") if sql_type == "BLOB" else ("NULL", table.read(name, "text"))
    folder = literal(str(table.holder(name).folder))
    return f"CASE WHEN {filled} THEN {{folder: {folder}, content: {content}::BLOB, text: {text}::VARCHAR}} END"


def _for_role(tables: Sequence[Table], name: str, role: Role) -> list[str]:
    """Returns SQL of one type for a column in each table. So lists are spelt as text where another table has text."""
    having = [table for table in tables if name in table]
    lists = [real_lists(table, name, role) for table in having]
    if role.takes_files:
        cells = [_files(table, name) for table in having]
    else:
        cells = list(filter(None, lists)) if all(lists) else [table.read(name, role.cell_type) for table in having]
    of_table, empty = dict(zip(having, cells, strict=True)), "NULL" if having else f"NULL::{SQL_TYPES[role.cell_type]}"
    return [of_table.get(table, empty) for table in tables]


def select_columns(tables: Sequence[Table], roles: Mapping[str, str]) -> list[str]:
    """Returns for each table SQL for those columns as x0, x1, ..., typed for their roles. A lacking one is empty."""
    columns = [_for_role(tables, name, role_named(role)) for name, role in roles.items()]
    return [", ".join(f"{cells[own]} AS x{at}" for at, cells in enumerate(columns)) for own in range(len(tables))]


def comparable(cell: str, sql_type: str) -> str:
    """Returns SQL for a column of `select_columns` as single values, which are equal where its cells are."""
    if sql_type.startswith("STRUCT"):
        return f"{cell}.folder || '/' || coalesce({cell}.text, md5({cell}.content))"
    if NUMBER_LIST.fullmatch(sql_type):
        digest = f"lpad(hash({cell})::VARCHAR, 20, '0')"
        return f"CASE WHEN len({cell}) >= {LONG_VECTOR} THEN {digest} ELSE {spelt(cell, sql_type)} END"
    return spelt(cell, sql_type)


def _lists(cells: pa.ListArray) -> Texts:
    """Makes a tuple of each list of text, and an array of each list of numbers."""
    if cells.type.value_type in (pa.string(), pa.large_string()):
        return Texts.of([None if items is None else tuple(items) for items in cells.to_pylist()])
    numbers = cells.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    bounds = zip(cells.is_valid().to_pylist(), pairwise(cells.offsets.to_pylist()), strict=True)
    return Texts([numbers[start:end] if filled else None for filled, (start, end) in bounds], np.arange(len(cells)))


def from_arrow(cells: pa.Array | pa.ChunkedArray, cell_type: CellType) -> Any:
    """Returns a column of `select_columns` in the form that `columns/encoding.py` describes."""
    if pa.types.is_struct(cells.type):
        return Texts.of([file and (file["folder"], file["content"] or file["text"]) for file in cells.to_pylist()])
    if pa.types.is_nested(cells.type):
        return _lists(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
    if cell_type == "text":
        return Texts(*distinct(cells))
    return cells.cast(pa.timestamp("us") if cell_type == "time" else pa.float64()).to_numpy(zero_copy_only=False)


def to_arrow(cells: Texts | np.ndarray) -> pa.Array:
    if isinstance(cells, Texts):
        return pa.array(cells.values, pa.string()).take(cells.positions)
    return pa.array(cells, from_pandas=True)
