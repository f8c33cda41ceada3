"""The class in an export's script. It reads Python values, as DuckDB reads a file, and encodes them as `predict` does.

`script.py` copies it with all that it names, so only NumPy and the standard library may be used here.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache, partial
from typing import Any

import numpy as np

from polytask.columns.encoding import FeatureEncoder, TableEncoder, Texts
from polytask.core.text import (
    ITEM_SEPARATOR,
    LIMIT_SIGNS,
    MISSING,
    Lookup,
    fold,
    marker_key,
    name_key,
    numbers_among,
    truth,
)

# The script fills these in: each role's `split` by its name, and each input's encoder.
SPLITS: dict[str, Callable[[Any, str], Any]] = {}
ENCODERS: dict[str, type[FeatureEncoder]] = {}


class Preparer:
    """Turns rows, each a mapping from column name to raw value, into the inputs of the ONNX file."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = spec
        self._name_key = lru_cache(10_000)(partial(name_key, exact_names=spec["exact_names"]))
        self.columns = {feature["column"]: feature for feature in spec["features"]}
        self.encoder = TableEncoder(spec["features"], SPLITS, ENCODERS)
        self.groups = Lookup.of_names(spec["groups"])
        self.joins = [(join, Lookup.of_names(join["keys"])) for join in spec.get("joins", ())]

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        typed = {
            name: _typed(self._cells(rows, name, feature["optional"]), feature)
            for name, feature in self.columns.items()
        }
        inputs = self.encoder(typed, self.spec["inputs"])
        if self.spec["groups"]:
            tasks = self._cells(rows, self.spec["task_column"], optional=False)
            inputs["group"] = np.array([self._group(_text(task, set())) for task in tasks], np.int64)
        return {name: inputs[name] for name in self.spec["inputs"]}

    def _cells(self, rows: Sequence[Mapping[str, Any]], name: str, optional: bool) -> list[Any]:
        return [row[name] if name in row else self._found_otherwise(row, name, optional) for row in rows]

    def _found_otherwise(self, row: Mapping[str, Any], name: str, optional: bool) -> Any:
        """Under another spelling, or else in a side table."""
        for column, cell in row.items():
            if self._name_key(str(column)) == self._name_key(name):
                return cell
        for join, lookup in self.joins:
            if name in join["columns"]:
                slot = lookup.slot(_text(self._cells([row], join["key"], optional)[0], set()))
                return join["columns"][name][slot - 1] if slot else None
        if optional:
            return None
        raise KeyError(name)

    def _group(self, task: str | None) -> int:
        """An unseen task comes after the known ones."""
        slot = self.groups.slot(task)
        if not slot and (task is None or not self.spec["takes_unseen_tasks"]):
            raise KeyError(task)
        return slot - 1 if slot else len(self.spec["groups"])


def _typed(cells: Sequence[Any], feature: Mapping[str, Any]) -> Any:
    """A column in the form that its cell type has in `TableEncoder`."""
    cell_type = feature["cell_type"]
    markers = set(map(marker_key, feature["missing"]))
    if cell_type == "number":
        cells = list(map(_as_number, cells))
    texts = [_text(cell, markers) for cell in cells]
    if cell_type == "text":
        return Texts.of(texts)
    if cell_type == "flag":
        return np.array(list(map(truth, texts)), float)
    if cell_type == "time":
        return np.array(list(map(_time, texts)), "datetime64[us]")
    return np.array([_number(text, feature) for text in texts], float)


def _text(value: Any, markers: set[str]) -> str | None:
    """A cell as text, or None if it is missing."""
    if isinstance(value, list | tuple | set | np.ndarray):
        return ITEM_SEPARATOR.join(str(item) for item in value if not _is_null(item)) + ITEM_SEPARATOR
    if _is_null(value):
        return None
    text = str(value) if str(value).endswith(ITEM_SEPARATOR) else str(value).strip()  # a list from a side table
    return None if not text or (markers and marker_key(text) in markers) else text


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
