"""Reads Python's values into the typed columns of `encoding.py`, as `tables/io/cells.sql` reads a file's cells.

This twin exists because an export needs Python source, and because starting DuckDB takes far longer than predicting a
row. It reads only what needs no convention, and may use only NumPy and the standard library.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np

from polytask.columns.encoding import Texts
from polytask.core.text import ITEM_SEPARATOR, LIMIT_SIGNS, MISSING, fold, marker_key, numbers_among, truth


def typed_cells(cells: Sequence[Any], feature: Mapping[str, Any]) -> Any:
    """Returns a column in the form that its cell type has in `TableEncoder`."""
    cell_type, markers = feature["cell_type"], set(map(marker_key, feature["missing"]))
    if cell_type == "text":
        return Texts.of([cell_text(cell, markers) for cell in cells])
    if cell_type == "flag":
        return np.array([truth(cell_text(cell, markers)) for cell in cells], float)
    if cell_type == "time":
        return np.array([None if _is_missing(cell, markers) else _time(cell) for cell in cells], "datetime64[us]")
    if not markers and all(type(cell) in (int, float) and abs(cell) < 1e300 for cell in cells):
        return np.array(cells, float)
    return np.array([None if _is_missing(cell, markers) else _number(cell, feature) for cell in cells], float)


def cell_text(value: Any, markers: Collection[str] = ()) -> str | None:
    """Returns a cell as text, or None if it is missing."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return _list_text(value)
    if _is_null(value):
        return None
    text = str(value) if str(value).endswith(ITEM_SEPARATOR) else str(value).strip()  # a list from a side table
    return None if not text or (markers and marker_key(text) in markers) else text


def _list_text(items: Collection[Any]) -> str:
    try:
        return ITEM_SEPARATOR.join(items) + ITEM_SEPARATOR
    except TypeError:  # not all are text
        if set(map(type, items)) != {int}:  # a gap keeps its place, since a vector's numbers go by position
            items = ["" if _is_null(item) else item for item in items]
        return ITEM_SEPARATOR.join(map(str, items)) + ITEM_SEPARATOR


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)  # pandas' NA has no truth value


def _is_missing(cell: Any, markers: Collection[str]) -> bool:
    return cell_text(cell, markers) is None or (isinstance(cell, str) and fold(cell) in MISSING)


def _time(cell: Any) -> datetime:
    when = cell if type(cell) is datetime else datetime.fromisoformat(str(cell).strip())
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


def _number(cell: Any, feature: Mapping[str, Any]) -> float:
    """Counts a duration or a time of day in seconds."""
    if isinstance(cell, time):
        cell = 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    elif isinstance(cell, timedelta | np.timedelta64):
        cell = cell.total_seconds() if isinstance(cell, timedelta) else cell / np.timedelta64(1, "s")
    number = float(cell.lstrip(LIMIT_SIGNS) if isinstance(cell, str) and feature["reads_limits"] else cell)
    if math.isinf(number):
        raise ValueError(f"Column {feature['column']!r} has an infinite value. Replace it with a number, or None.")
    return math.nan if number in numbers_among(feature["missing"]) else number
