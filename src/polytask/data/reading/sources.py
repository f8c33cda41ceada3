"""Paths, globs, folders and frames into one `Raw` relation."""

import glob
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line, listing, suggest, warn
from polytask.data.portable import ITEM_SEPARATOR, fold
from polytask.data.reading.database import Database, identifier, literal
from polytask.data.reading.raw import Raw, named
from polytask.data.reading.text_files import as_utf8, read_csv, read_workbook
from polytask.data.spec import ReadOptions

PARQUET = (".parquet", ".pq")
JSON = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
IN_FOLDERS = (".csv", ".tsv", *PARQUET, *JSON, *WORKBOOKS)


def paths_in(source: Any) -> list[str] | None:
    """The paths that a source consists of, or None if it is a frame."""
    parts = source if isinstance(source, list | tuple) else [source]
    return [str(part) for part in parts] if all(isinstance(part, str | os.PathLike) for part in parts) else None


def load(db: Database, source: Any, options: ReadOptions) -> Raw:
    """`source` is a path, a glob, a folder, a list of those, or a pandas, Polars or Arrow frame."""
    paths = paths_in(source)
    if paths is None:
        frame = _as_arrow(source)
        names = named(frame.column_names, "The frame")
        return _typed(db, db.register(frame.rename_columns([f"c{i}" for i in range(len(names))])), names)
    files = [(file, file != Path(path)) for path in paths for file in files_at(Path(path).expanduser())]
    raws = [_read_file(db, file, options, partitioned) for file, partitioned in files]
    return raws[0] if len(raws) == 1 else _stack(db, raws, [file for file, _ in files])


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def files_at(path: Path) -> list[Path]:
    if path.is_dir():
        inside = (file for file in path.rglob("*") if _suffix(file) in IN_FOLDERS and file.is_file())
        found = [f for f in inside if not any(p.startswith((".", "_", "~$")) for p in f.relative_to(path).parts)]
        if not found:
            raise PolytaskError(f"The folder {path} holds no table ({listing(IN_FOLDERS)}). Name a file.")
    elif path.exists():
        found = [path]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True) if Path(match).is_file()]  # noqa: PTH207
    if not found:
        beside = [file.name for file in path.parent.glob("*") if _suffix(file) in IN_FOLDERS]
        raise PolytaskError(f"No file at {path}. {suggest(path.name, beside) if beside else 'Check the path.'}")
    return sorted(found)


def _read_file(db: Database, path: Path, options: ReadOptions, partitioned: bool) -> Raw:
    try:
        if _suffix(path) in PARQUET:
            file = literal(glob.escape(str(path)))
            return _typed(db, db.create("VIEW", f"FROM read_parquet({file}, hive_partitioning = {partitioned})"))
        if _suffix(path) in JSON:  # only ISO dates are left to DuckDB, which would guess the order of others
            dates = "dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%d %H:%M:%S'"
            query = f"FROM read_json(?, sample_size = -1, map_inference_threshold = -1, {dates})"
            return _typed(db, db.create("TABLE", query, str(as_utf8(db, path, options.encoding))))
        return (read_workbook if _suffix(path) in WORKBOOKS else read_csv)(db, path, options)
    except (duckdb.Error, OSError, EOFError, zlib.error) as error:
        raise PolytaskError(f"Cannot read {path}: {first_line(error)}. Check the file, or export it again.") from None


def _as_arrow(frame: Any) -> pa.Table:
    import pandas as pd

    if isinstance(frame, list | dict):
        frame = pd.DataFrame(frame)
    if isinstance(frame, pd.DataFrame):
        columns = []
        for _, column in frame.items():
            try:
                columns.append(pa.array(column, from_pandas=True))
            except (pa.ArrowException, OverflowError):  # numbers and text in one column
                columns.append(pa.array(column.astype(str).where(column.notna(), None), from_pandas=True))
        frame = pa.table(columns, names=[str(name) for name in frame.columns])
    if not hasattr(frame, "__arrow_c_stream__"):
        raise PolytaskError(f"Cannot read a {type(frame).__name__}. Pass a path, or a pandas, Polars or Arrow frame.")
    table = pa.table(frame)
    if not table.num_columns:
        raise PolytaskError("The frame has no columns. Pass the table itself.")
    halves = [field.with_type(pa.float32()) if field.type == pa.float16() else field for field in table.schema]
    return table.cast(pa.schema(halves))


def _typed(db: Database, relation: str, names: Sequence[str] | None = None) -> Raw:
    """Bring a relation's types down to numbers, booleans, timestamps and tidy text."""
    described = db.rows(f"DESCRIBE {relation}")
    db.make_room(len(described))
    cells = []
    for index, (name, kind, *_) in enumerate(described):
        cell = identifier(name)
        if kind.endswith("]"):
            cell = f"array_to_string({cell}::VARCHAR[], chr({ord(ITEM_SEPARATOR)})) || chr({ord(ITEM_SEPARATOR)})"
        elif kind == "DATE" or kind.startswith("TIMESTAMP"):
            cell = f"{cell}::TIMESTAMP"
        elif kind in ("FLOAT", "DOUBLE"):
            cell = f"nullif({cell}, 'nan'::{kind})"
        elif not (kind == "BOOLEAN" or kind.startswith("DECIMAL") or kind.endswith(("INT", "INTEGER"))):
            cell = f"nullif(trim({cell + ' ->> ' + literal('$') if kind == 'JSON' else cell + '::VARCHAR'}), '')"
        cells.append(f"{cell} AS c{index}")
    view = db.create("VIEW", f"SELECT {', '.join(cells)} FROM {relation}")
    return Raw(view, names or [name for name, *_ in described])


def _stack(db: Database, raws: Sequence[Raw], files: Sequence[Path]) -> Raw:
    """One file below the other, their columns matched by name."""
    headers = [named(raw.names, str(file)) for raw, file in zip(raws, files, strict=True)]
    names = {fold(name): name for header in reversed(headers) for name in header}
    position = {key: index for index, key in enumerate(names)}
    selects = []
    for raw, header, file in zip(raws, headers, files, strict=True):
        if lacking := names.keys() - set(map(fold, header)):
            warn(f"{file} lacks {listing(sorted(names[key] for key in lacking))}, which other files have: left empty.")
        cells = (f"c{index} AS c{position[fold(name)]}" for index, name in enumerate(header))
        selects.append(f"SELECT {', '.join(cells)} FROM {raw.relation}")
    while len(selects) > 1:  # a balanced tree: a chain of a thousand files is too deep for the parser
        selects = [f"({' UNION ALL BY NAME '.join(selects[at : at + 2])})" for at in range(0, len(selects), 2)]
    separators = {raw.separator for raw in raws}
    return Raw(db.create("TABLE", f"FROM {selects[0]}"), list(names.values()), ";" if ";" in separators else None)
