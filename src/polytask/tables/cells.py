"""Turns the database's Arrow columns into categories, and into the typed columns that encoders take."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.encoding import CellType, Texts
from polytask.core.spellings import key_that_suits
from polytask.core.text import Key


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


def from_arrow(cells: pa.Array | pa.ChunkedArray, cell_type: CellType) -> Any:
    if cell_type == "text":
        return Texts(*distinct(cells))
    return cells.cast(pa.timestamp("us") if cell_type == "time" else pa.float64()).to_numpy(zero_copy_only=False)


def to_arrow(cells: Texts | np.ndarray) -> pa.Array:
    if isinstance(cells, Texts):
        return pa.array(cells.values, pa.string()).take(cells.positions)
    return pa.array(cells, from_pandas=True)
