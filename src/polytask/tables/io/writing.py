"""Writes a stream of predictions to a file."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from polytask.core.errors import PolytaskError
from polytask.core.files import atomic
from polytask.tables.io.loading import suffix_of

FORMULA = r"^[=+\-@\t\r]"
NUMBER = r"^[+-][\d.,]*([eE][+-]?\d+)?$"


def write_table(chunks: Iterator[pa.Table], path: Path) -> int:
    """Writes the chunks in the format that the suffix names, and returns how many rows they had."""
    suffix = suffix_of(path)
    packed = path.suffix.lower() == ".gz"
    if suffix not in (".csv", ".tsv", ".jsonl") and (suffix != ".parquet" or packed):
        raise PolytaskError(
            f"Cannot write {path}. End its name in .csv, .tsv or .jsonl (each with or without .gz), or .parquet."
        )
    rows = 0
    with atomic(path) as scratch, pa.output_stream(scratch, compression="gzip" if packed else None) as file:
        writer: Any = None
        for chunk in chunks:
            if suffix == ".jsonl":
                lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in chunk.to_pylist())
                file.write("".join(lines).encode())
            elif suffix == ".parquet":
                writer = writer or pq.ParquetWriter(file, chunk.schema)
                writer.write_table(chunk)
            else:
                options = pyarrow.csv.WriteOptions(include_header=not rows, delimiter="\t" if suffix == ".tsv" else ",")
                names = _inert(pa.array(chunk.column_names)).to_pylist()
                columns = [_inert(_flat(column)) for column in chunk.columns]
                pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)
            rows += len(chunk)
        if writer:
            writer.close()
    return rows


def _flat(cells: pa.ChunkedArray) -> Any:
    """Fits a column into a CSV file. Lists and records become JSON, and other types that CSV lacks are printed."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _flat(pa.chunked_array([pa.array(cells.to_pylist())])) if len(cells) else cells.cast(pa.string())
    if (
        kind == pa.string()
        or (pa.types.is_primitive(kind) and not pa.types.is_duration(kind))
        or pa.types.is_decimal(kind)
    ):
        return cells
    spell = partial(json.dumps, ensure_ascii=False, default=str) if pa.types.is_nested(kind) else str
    return pa.array([None if cell is None else spell(cell) for cell in cells.to_pylist()], pa.string())


def _inert(cells: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if cells.type != pa.string():
        return cells
    risky = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
