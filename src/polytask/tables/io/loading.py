"""Loads paths, globs, folders and frames into one `Raw` relation."""

import glob
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line, listing, suggest, warn
from polytask.core.text import name_key
from polytask.tables.io.containers import spelt
from polytask.tables.io.database import unreadable
from polytask.tables.io.frames import as_pandas
from polytask.tables.io.objects import with_fields
from polytask.tables.io.raw import Loading, Raw, exact_names_in, named
from polytask.tables.io.text_files import as_utf8, read_csv
from polytask.tables.io.typed import read_frame, read_parquet, read_relation
from polytask.tables.io.workbooks import read_workbook

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
IN_FOLDERS = (".csv", ".tsv", *PARQUET, *JSON, *WORKBOOKS)
# Any other suffix is taken for delimited text.
OTHER_FORMATS = (
    *(".arff", ".feather", ".arrow", ".orc", ".avro", ".pkl", ".pickle", ".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *(".sav", ".dta", ".sas7bdat", ".rds", ".rdata", ".sqlite", ".db", ".duckdb", ".xml", ".html", ".pdf"),
)
HIDDEN = (".", "_", "~$")  # what the names start with that a folder's listing skips
ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst")


def paths_in(source: Any) -> list[str] | None:
    """Returns the paths that a source consists of, or None if it is a frame."""
    parts = source if isinstance(source, list | tuple) else [source]
    return [str(part) for part in parts] if all(isinstance(part, str | os.PathLike) for part in parts) else None


def folder_of(source: Any) -> Path:
    """Returns the folder that paths in its cells start from: its first file's, or for a frame the working one."""
    paths = paths_in(source)
    return files_at(Path(paths[0]).expanduser())[0].absolute().parent if paths else Path.cwd()


def load(loading: Loading, source: Any) -> Raw:
    """Loads a path, a glob, a folder, a list of those, or a pandas, Polars or Arrow frame."""
    if not (paths := paths_in(source)):
        frame = as_pandas(source) if isinstance(source, list | dict) else source
        return with_fields(loading, read_frame(loading, frame), "The frame", frame)
    files = [(file, file != Path(path)) for path in paths for file in files_at(Path(path).expanduser())]
    raws = [with_fields(loading, _read_file(loading, file, partitioned), str(file)) for file, partitioned in files]
    return raws[0] if len(raws) == 1 else _stack(loading, raws, [file for file, _ in files])


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def files_at(path: Path) -> list[Path]:
    if path.is_dir():
        inside = (file for file in path.rglob("*") if suffix_of(file) in IN_FOLDERS and file.is_file())
        found = [file for file in inside if not any(part.startswith(HIDDEN) for part in file.relative_to(path).parts)]
        if not found:
            raise PolytaskError(f"The folder {path} holds no table ({listing(IN_FOLDERS)}). Name a file.")
    elif path.exists():
        found = [path]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True) if Path(match).is_file()]  # noqa: PTH207
    if not found:
        beside = [file.name for file in path.parent.glob("*") if suffix_of(file) in IN_FOLDERS]
        raise PolytaskError(f"No file at {path}. {suggest(path.name, beside) if beside else 'Check the path.'}")
    return sorted(found)


def _read_file(loading: Loading, path: Path, partitioned: bool) -> Raw:
    db, suffix = loading.db, suffix_of(path)
    if suffix in ARCHIVES:
        raise PolytaskError(f"{path} is a {suffix} archive. Unpack it; only .gz files are read as they are.")
    if suffix in OTHER_FORMATS:
        raise PolytaskError(
            f"{path} is in {suffix[1:].upper()} format, which polytask does not read. Save it as CSV or Parquet, "
            "or load it in Python and pass the frame to polytask.fit."
        )
    try:
        if suffix in PARQUET:
            return read_parquet(loading, path, partitioned)
        if suffix in JSON:  # only ISO dates are left to DuckDB, which would guess the order of others
            dates = "dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%d %H:%M:%S'"
            query = f"FROM read_json(?, sample_size = -1, map_inference_threshold = -1, {dates})"
            return read_relation(loading, db.create("TABLE", query, str(as_utf8(db, path, loading.options.encoding))))
        return (read_workbook if suffix in WORKBOOKS else read_csv)(loading, path)
    except (duckdb.Error, pa.ArrowException, OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from None


def _stack(loading: Loading, raws: Sequence[Raw], files: Sequence[Path]) -> Raw:
    """Puts one file below the other, and matches their columns by name."""
    db = loading.db
    headers = [named(raw.names, str(file)) for raw, file in zip(raws, files, strict=True)]
    exact_names = exact_names_in(headers)
    names = {name_key(name, exact_names): name for header in reversed(headers) for name in header}
    position = {key: index for index, key in enumerate(names)}
    # For each file, where its columns go.
    places = [[position[name_key(name, exact_names)] for name in header] for header in headers]
    types = [
        dict(zip(place, db.types_in(raw.relation).values(), strict=False))
        for raw, place in zip(raws, places, strict=True)
    ]
    mixed = {at for at in position.values() if len({of_file[at] for of_file in types if at in of_file}) > 1}
    selects = []
    for raw, place, file, of_file in zip(raws, places, files, types, strict=True):
        if len(place) < len(names):
            lacking = sorted(name for key, name in names.items() if position[key] not in place)
            warn(f"{file} lacks {listing(lacking)}, which other files have: left empty.")
        cells = (
            f"{spelt(f'c{own}', of_file[at]) if at in mixed else f'c{own}'} AS c{at}" for own, at in enumerate(place)
        )
        selects.append(f"SELECT {', '.join(cells)} FROM {raw.relation}")
    while len(selects) > 1:  # a balanced tree: a chain of a thousand files is too deep for the parser
        selects = [f"({' UNION ALL BY NAME '.join(selects[at : at + 2])})" for at in range(0, len(selects), 2)]

    sizes = [db.value(f"SELECT count(*) FROM {raw.relation}") for raw in raws]
    starts = np.cumsum([0] + [size + len(raw.empty_rows) for raw, size in zip(raws, sizes, strict=True)])
    separators = [raw.separator for raw in raws]

    def original(at: int) -> pa.RecordBatchReader:
        parts = zip(raws, places, sizes, strict=True)
        return _chained([raw.original(place.index(at)) if at in place else _nulls(size) for raw, place, size in parts])

    try:
        stacked = db.create("TABLE", f"FROM {selects[0]}")
    except duckdb.ConversionException as error:
        raise PolytaskError(
            f"{listing(map(str, files), 3)} give a column different types: {first_line(error)}. Save them with the same types."
        ) from None
    return Raw(
        stacked,
        list(names.values()),
        original,
        separator=";" if ";" in separators else separators[0],
        declared={
            place[own]: holds for raw, place in zip(raws, places, strict=True) for own, holds in raw.declared.items()
        },
        orders={places[0][own]: order for own, order in raws[0].orders.items()},
        empty_rows=np.concatenate([raw.empty_rows + start for raw, start in zip(raws, starts, strict=False)]),
        headers=dict(zip(map(str, files), headers, strict=True)),
        fields={name: parent for raw in raws for name, parent in raw.fields.items()},
        unnamed=[name for raw in raws for name in raw.unnamed],
        header_rows=raws[0].header_rows,
    )


def _nulls(rows: int) -> pa.RecordBatchReader:
    return pa.table({"cells": pa.nulls(rows)}).to_reader()


def _chained(readers: Sequence[pa.RecordBatchReader]) -> pa.RecordBatchReader:
    """Reads one column from several files. Where their types differ, it is text."""
    types = {reader.schema.types[0] for reader in readers} - {pa.null()}
    schema = pa.schema({"cells": types.pop() if len(types) == 1 else pa.string()})
    batches = (batch.rename_columns(["cells"]).cast(schema) for reader in readers for batch in reader)
    return pa.RecordBatchReader.from_batches(schema, batches)
