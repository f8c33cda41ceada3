"""From Python's values to the typed columns of `encoding.py`, as DuckDB makes them from a file.

An export's script has this code, so it may use only NumPy and the standard library.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np

from polytask.columns.encoding import Texts
from polytask.core.text import ITEM_SEPARATOR, LIMIT_SIGNS, MISSING, fold, marker_key, numbers_among, truth


def typed_cells(cells: Sequence[Any], feature: Mapping[str, Any]) -> Any:
    """A column in the form that its cell type has in `TableEncoder`."""
    cell_type = feature["cell_type"]
    markers = set(map(marker_key, feature["missing"]))
    if cell_type == "number":
        if not markers and all(type(cell) in (int, float) and abs(cell) < 1e300 for cell in cells):
            return np.array(cells, float)
        cells = list(map(_as_number, cells))
    texts = [cell_text(cell, markers) for cell in cells]
    if cell_type == "text":
        return Texts.of(texts)
    if cell_type == "flag":
        return np.array(list(map(truth, texts)), float)
    if cell_type == "time":
        return np.array(list(map(_time, texts)), "datetime64[us]")
    return np.array([_number(text, feature) for text in texts], float)


def cell_text(value: Any, markers: Collection[str] = ()) -> str | None:
    """A cell as text, or None if it is missing."""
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


def _as_number(value: Any) -> Any:
    """A duration or a time of day counts in seconds."""
    if _is_null(value):
        return None
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, timedelta | np.timedelta64):
        return value.total_seconds() if isinstance(value, timedelta) else value / np.timedelta64(1, "s")
    return int(value) if isinstance(value, bool | np.bool_) else value


def _time(text: str | None) -> datetime | None:
    if text is None or fold(text) in MISSING:
        return None
    when = datetime.fromisoformat(text)
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


def _number(text: str | None, feature: Mapping[str, Any]) -> float:
    if text is None or (not text[-1].isdigit() and fold(text) in MISSING):
        return math.nan
    number = float(text.lstrip(LIMIT_SIGNS) if feature["reads_limits"] else text)
    if math.isinf(number):
        raise ValueError(f"Column {feature['column']!r} has an infinite value. Replace it with a number, or None.")
    return math.nan if number in numbers_among(feature["missing"]) else number
