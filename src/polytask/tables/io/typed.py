"""Loads sources whose columns have types, as numbers, booleans, timestamps, lists, images' bytes and tidy text."""

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from polytask.tables.io.containers import FLOAT_LIST, NUMBER_LIST, is_image
from polytask.tables.io.database import identifier, literal
from polytask.tables.io.frames import as_arrow, as_text, takeable
from polytask.tables.io.raw import Declared, Loading, Raw, named

PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_frame(loading: Loading, frame: Any) -> Raw:
    table = as_arrow(frame, loading.rules.keeps_types)
    columns = {f"c{at}": _for_duckdb(column, loading.rules.keeps_types) for at, column in enumerate(table.columns)}
    types = dict(zip(columns, table.schema.types, strict=True))
    raw = read_relation(loading, loading.db.register(pa.table(columns)), types)
    names = named(table.column_names, "The frame")

    def original(at: int) -> pa.RecordBatchReader:
        return table.select([at]).to_reader()

    return replace(raw, names=names, original=original, orders=_orders(table.schema, original))


def read_parquet(loading: Loading, path: Path, partitioned: bool) -> Raw:
    """Has DuckDB read the cells. What pandas or Polars knew of their types is in the file's Arrow schema."""
    file = literal(glob.escape(str(path)))
    relation = loading.db.create("VIEW", f"FROM read_parquet({file}, hive_partitioning = {partitioned})")
    schema = pq.read_schema(path)
    if loading.rules.keeps_types and any(map(_has_pandas_type, schema)):
        import pandas as pd

        return read_frame(loading, pd.read_parquet(path))
    types = dict(zip(schema.names, schema.types, strict=True))
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical":  # Parquet itself remembers this only of text
            types[column["field_name"]] = pa.dictionary(pa.int32(), pa.string())
    raw = read_relation(loading, relation, types)
    names = [*schema.names, *raw.names[len(schema.names) :]]  # DuckDB renames B beside b

    def original(at: int) -> pa.RecordBatchReader:
        if at >= len(schema.names):  # a partition's value, from the folder's name
            return raw.original(at)
        batches = pq.ParquetFile(path).iter_batches(columns=[schema.names[at]])
        return pa.RecordBatchReader.from_batches(pa.schema([schema.field(at)]), batches)

    return replace(raw, names=names, original=original, orders=_orders(schema, original))


def _orders(schema: pa.Schema, original: Callable[[int], pa.RecordBatchReader]) -> dict[int, list[str]]:
    orders = {}
    for at, kind in enumerate(schema.types):
        if pa.types.is_dictionary(kind) and kind.ordered:
            for batch in islice(original(at), 1):
                orders[at] = [str(level).strip() for level in batch.column(0).dictionary.to_pylist()]
    return orders


def read_relation(loading: Loading, relation: str, arrow_types: Mapping[str, pa.DataType] | None = None) -> Raw:
    db = loading.db
    described = db.types_in(relation)
    db.make_room(len(described))
    cells: list[str] = []
    declared: dict[int, Declared] = {}
    for at, (name, kind) in enumerate(described.items()):
        arrow_type = (arrow_types or {}).get(name, pa.null())
        cell = _in_seconds(identifier(name), kind, arrow_type) if loading.rules.keeps_types else None
        if kind == "BLOB" and db.rows(f"SELECT 1 FROM {relation} WHERE {is_image(identifier(name))} LIMIT 1"):
            cell = identifier(name)
        cells.append(f"{cell or _simplified(identifier(name), kind)} AS c{at}")
        if FLOAT_LIST.fullmatch(kind):
            declared[at] = "vector"
        elif pa.types.is_dictionary(arrow_type):
            declared[at] = "categorical"
    view = db.create("VIEW", f"SELECT {', '.join(cells)} FROM {relation}")
    names = list(described)

    def original(at: int) -> pa.RecordBatchReader:
        return db.reader(f"SELECT {identifier(names[at])} FROM {relation}")

    return Raw(view, names, original, declared=declared if loading.rules.keeps_types else {}, typed=relation)


def _in_seconds(cell: str, kind: str, arrow_type: pa.DataType) -> str | None:
    """Returns SQL for a duration or a time of day as a number, and None for any other type."""
    if kind == "INTERVAL":
        return f"epoch({cell})"
    if kind.startswith("TIME") and not kind.startswith("TIMESTAMP"):
        return f"epoch({cell}::TIME)"
    return f"{cell} / {PER_SECOND[arrow_type.unit]}" if pa.types.is_duration(arrow_type) else None


def _simplified(cell: str, kind: str) -> str:
    if kind.endswith("]"):
        any_length = re.sub(r"\[\d+\]", "[]", kind)
        return f"{cell}::{any_length if NUMBER_LIST.fullmatch(kind) else 'VARCHAR[]'}"
    if kind == "DATE" or kind.startswith("TIMESTAMP"):
        return f"{cell}::TIMESTAMP"
    if kind in ("FLOAT", "DOUBLE"):
        return f"nullif({cell}, 'nan'::{kind})"
    if kind == "BOOLEAN" or kind.startswith("DECIMAL") or kind.endswith(("INT", "INTEGER")):
        return cell
    text = f"{cell} ->> '$'" if kind == "JSON" else f"{cell}::VARCHAR"
    return f"nullif(trim({text}), '')"


def _has_pandas_type(field: pa.Field) -> bool:
    """Tells whether a type is one that only pandas can spell, such as a period or an interval."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return getattr(field.type, "extension_name", stored).startswith("pandas.")


def _for_duckdb(column: pa.ChunkedArray, keeps_types: bool = True) -> pa.ChunkedArray:
    """Returns the same cells, in a type that DuckDB reads."""
    kind = column.type
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if not keeps_types:
        return column
    if pa.types.is_dictionary(kind):
        return _map_chunks(column, _decoded)
    if pa.types.is_run_end_encoded(kind):
        return _for_duckdb(pc.run_end_decode(column))
    if pa.types.is_decimal256(kind):
        return column.cast(pa.float64())
    if pa.types.is_duration(kind):
        return column.cast(pa.int64())
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return pa.chunked_array([as_text(column.to_pandas())])
    if isinstance(kind, pa.FixedShapeTensorType):
        return _for_duckdb(_map_chunks(column, lambda chunk: chunk.storage))
    if pa.types.is_float16(getattr(kind, "value_type", kind)):
        return column.cast(pa.list_(pa.float32()))
    return column


def _decoded(chunk: pa.DictionaryArray) -> pa.Array:
    return _for_duckdb(pa.chunked_array([takeable(chunk.dictionary)])).combine_chunks().take(chunk.indices)


def _map_chunks(column: pa.ChunkedArray, convert: Callable[[Any], pa.Array]) -> pa.ChunkedArray:
    chunks: Sequence[pa.Array] = column.chunks or [column.combine_chunks()]
    return pa.chunked_array(map(convert, chunks))
