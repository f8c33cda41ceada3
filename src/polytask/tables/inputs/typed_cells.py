"""From the Arrow columns that the reader gives to the NumPy ones that the encoder takes, and back."""

from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.encoding import CellType, Texts
from polytask.tables.cells import distinct

SQL_TYPES: dict[CellType, str] = {"number": "DOUBLE", "flag": "BOOLEAN", "time": "TIMESTAMP", "text": "VARCHAR"}


def from_arrow(cells: pa.Array | pa.ChunkedArray, cell_type: CellType) -> Any:
    if cell_type == "text":
        return Texts(*distinct(cells))
    return cells.cast(pa.timestamp("us") if cell_type == "time" else pa.float64()).to_numpy(zero_copy_only=False)


def to_arrow(cells: Texts | np.ndarray) -> pa.Array:
    if isinstance(cells, Texts):
        return pa.array(cells.values, pa.string()).take(cells.positions)
    return pa.array(cells, from_pandas=True)
