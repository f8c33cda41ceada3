"""Reads a small CSV file of plain numbers with Arrow, which parses cells by type in a tenth of the database's time.

It takes only a file in which there is nothing to decide or to warn of: commas, no quotes, the header in the first line,
and a number or nothing in each cell of the model's columns of numbers. So it has no title, units or repeated header.
"""

import os
from collections.abc import Collection
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from polytask.core.text import fold
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.grid import LAST_ROWS, TOTALS

MOST_BYTES = 20_000_000


def plain_file(
    data: Any, numbers: Collection[str], texts: Collection[str], conventions: Conventions
) -> pa.Table | None:
    """Returns the file that `data` names, with those columns as numbers and as text. Returns None for anything else."""
    if not isinstance(data, str | os.PathLike) or not numbers or not _is_spelt_plainly(conventions):
        return None
    path, types = Path(data), dict.fromkeys(texts, pa.string()) | dict.fromkeys(numbers, pa.float64())
    try:
        if path.suffix.lower() != ".csv" or not path.is_file() or path.stat().st_size > MOST_BYTES:
            return None
        if b'"' in (content := path.read_bytes()):
            return None
        options = csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        table = csv.read_csv(pa.BufferReader(content), convert_options=options)
        return table if table.num_columns > 1 and _has_only_data(table, numbers) else None
    except (pa.ArrowException, OSError, KeyError, UnicodeError):  # KeyError: a column is absent, or there twice
        return None


def _is_spelt_plainly(conventions: Conventions) -> bool:
    has_points = all(formats.decimal == "." for formats in conventions.columns.values())
    return conventions.rules.reads_as_trained and has_points and not conventions.header_rows


def _has_only_data(table: pa.Table, numbers: Collection[str]) -> bool:
    """Tells whether there are rows, each has a number, and none at the end may hold totals."""
    if not len(table):
        return False
    columns = table.select(list(numbers)).columns
    if all(cells.null_count for cells in columns) and pc.any(reduce(pc.and_, map(pc.is_null, columns))).as_py():
        return False
    ends = (cells[-LAST_ROWS:].to_pylist() for cells in table.columns if cells.type == pa.string())
    return not any(text and TOTALS.fullmatch(fold(text)) for end in ends for text in end)
