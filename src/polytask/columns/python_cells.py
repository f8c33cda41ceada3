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

LISTS = (list, tuple, set, np.ndarray)
# What the database trims from a cell: Unicode's spaces, but no tabs or line ends.
SPACES = " \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"


def typed_cells(cells: Sequence[Any], feature: Mapping[str, Any]) -> Any:
    """Returns a column in the form that its cell type has in `TableEncoder`."""
    cell_type, markers = feature["cell_type"], set(map(marker_key, feature["missing"]))
    if cell_type == "text":
        return _texts(cells, markers, feature)
    if cell_type == "flag":
        return np.array([truth(cell_text(cell, markers)) for cell in cells], float)
    if cell_type == "time":
        return np.array([None if _is_missing(cell, markers) else _time(cell) for cell in cells], "datetime64[us]")
    if not markers and all(type(cell) in (int, float) and abs(cell) < 1e300 for cell in cells):
        return np.array(cells, float)
    return np.array([None if _is_missing(cell, markers) else _number(cell, feature) for cell in cells], float)


def backbone_cells(cells: Sequence[Any], feature: Mapping[str, Any]) -> list[Any]:
    """Returns each row's text or bytes, or None. A text keeps a line end at its edge, which a tokenizer may read."""
    markers = set(map(marker_key, feature["missing"]))

    def read(cell: Any) -> Any:
        if feature["takes_files"] and isinstance(cell, bytes | bytearray | memoryview):
            return bytes(cell) or None
        if not isinstance(cell, str):
            return cell_text(cell, markers)
        text = cell.strip(SPACES)
        return None if not text or (markers and marker_key(text) in markers) else text

    return list(map(read, _spelt(cells)))


def _texts(cells: Sequence[Any], markers: Collection[str], feature: Mapping[str, Any]) -> Texts:
    if feature.get("takes_files"):
        return Texts.of([cell if isinstance(cell, bytes) else cell_text(cell, markers) for cell in cells])
    if not any(isinstance(cell, LISTS) for cell in cells):
        return Texts.of([cell_text(cell, markers) for cell in cells])
    if feature.get("takes_lists"):
        values = [_items(cell) if isinstance(cell, LISTS) else cell_text(cell, markers) for cell in cells]
        return Texts(values, np.arange(len(values)))
    return Texts.of([cell_text(text, markers) for text in _spelt(cells)])


def _items(cell: Collection[Any]) -> list[Any]:
    """Returns a list with None in its gaps."""
    if set(map(type, cell)) <= {str, int}:
        return list(cell)
    return [item if isinstance(item, LISTS) or not _is_null(item) else None for item in cell]


def _spelt(cells: Sequence[Any]) -> list[Any]:
    """Spells a column's lists as the database does. They are real lists there only if all their items are of one sort."""
    lists = {at: _items(cell) for at, cell in enumerate(cells) if isinstance(cell, LISTS)}
    sorts = {_sort_of(item) for items in lists.values() for item in items if item is not None}
    has_others = any(at not in lists and not _is_null(cell) for at, cell in enumerate(cells))
    if has_others or (len(sorts) > 1 and sorts != {int, float}):
        return [str(cell) if at in lists else cell for at, cell in enumerate(cells)]

    def text_of(item: Any) -> str:
        if item is None:
            return ""
        return str(item).lower() if bool in sorts else str(item + 0.0 if float in sorts else item)

    kept = {at: [item for item in items if item is not None or float in sorts] for at, items in lists.items()}
    texts = {at: ITEM_SEPARATOR.join(map(text_of, items)) + ITEM_SEPARATOR for at, items in kept.items()}
    return [texts.get(at) for at in range(len(cells))]


def _sort_of(item: Any) -> type:
    return list if isinstance(item, LISTS) else type(item.item() if isinstance(item, np.generic) else item)


def cell_text(value: Any, markers: Collection[str] = ()) -> str | None:
    """Returns a cell as text, or None if it is missing."""
    if isinstance(value, LISTS):
        value = _spelt([value])[0]
    if _is_null(value):
        return None
    text = str(value) if str(value).endswith(ITEM_SEPARATOR) else str(value).strip()  # a spelt list keeps its end
    return None if not text or (markers and marker_key(text) in markers) else text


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
