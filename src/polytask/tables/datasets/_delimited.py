"""Reads a published text file whose shape is known, so that a damaged copy is noticed."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from pyarrow import csv


def read_delimited(
    path: Path, columns: Mapping[str, pa.DataType], rows: int, separator: str = ",", header: bool = False
) -> pa.Table:
    """Raises ValueError unless the file has these columns and this many rows, with no number missing."""
    table = csv.read_csv(
        path,
        csv.ReadOptions(column_names=None if header else list(columns), encoding="latin-1", use_threads=False),
        csv.ParseOptions(delimiter=separator),
        csv.ConvertOptions(column_types=dict(columns), null_values=[]),
    )
    if table.column_names != list(columns):
        raise ValueError(f"its header is not {separator.join(columns)}")
    if table.num_rows != rows:
        raise ValueError(f"it has {table.num_rows:,} rows, not {rows:,}")
    return table
