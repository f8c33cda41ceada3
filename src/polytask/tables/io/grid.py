"""Makes a table of the cells of a text file or a sheet, without the rows that hold units, totals or nothing."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from polytask.core.errors import count, warn
from polytask.core.settings import as_list
from polytask.core.text import fold
from polytask.tables.io.database import Database
from polytask.tables.io.headers import read_header, unnamed_at_start
from polytask.tables.io.layout import Layout, Row
from polytask.tables.io.raw import Loading, Raw, named

LAST_ROWS = 3  # among which a row of totals is looked for
TOTALS = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|итого|合计|总计|合計|합계):?")


def read_grid(
    loading: Loading, path: Path, layout: Layout, options: Mapping[str, Any], load: Callable[[list[str]], str]
) -> Raw:
    """Names the columns, has them loaded, and drops the rows that are not data. `options` are those of `data.csv`.

    `load` takes the names, and makes a table of the rows under the header. That has the trimmed cells as c0, c1, ...,
    and those of a column that `loading` keeps also untouched, as kept0, kept1, ...
    """
    db, given = loading.db, options.get("names")
    warn_of_titles(path, layout.titles)
    found, under_it = read_header(loading, layout, as_list(options.get("nullstr")), options.get("comment"))
    names = named(found if given is None else list(map(str, given)), str(path))
    db.make_room(len(names))
    table = load(names)
    _drop_header_rows(db, table, path, layout.names if options["header"] else names, under_it)
    _drop_totals(db, table, path, len(names), loading.every_row)
    if loading.every_row:
        _warn_of_empty_rows(db, table, path, len(names))
    return Raw(
        table,
        names,
        original=lambda at: db.reader(f"SELECT kept{at} FROM {table}"),
        separator=layout.separator,
        empty_rows=np.empty(0, int) if loading.every_row else _drop_empty_rows(db, table, len(names)),
        unnamed=names[: unnamed_at_start(found)],
        header_rows=dict(zip(names, zip(*under_it, strict=True), strict=False)),
    )


def warn_of_titles(path: Path, lines: int) -> None:
    if lines:
        warn(f"{path}: skipped {count(lines, 'line')} above the header. data.csv.skip=N sets where it is.")


def _cells(width: int) -> str:
    return ", ".join(f"c{index}" for index in range(width))


def _drop_empty_rows(db: Database, table: str, width: int) -> np.ndarray:
    """Gives the positions that they had."""
    is_empty = f"coalesce({_cells(width)}) IS NULL"
    if not db.rows(f"FROM {table} WHERE {is_empty} LIMIT 1"):
        return np.empty(0, int)
    numbered = f"SELECT row_number() OVER () - 1 AS position, {is_empty} AS is_empty FROM {table}"
    positions: np.ndarray = db.column(f"SELECT position FROM ({numbered}) WHERE is_empty").to_numpy()
    db.execute(f"DELETE FROM {table} WHERE {is_empty}")
    return positions


def _drop_header_rows(db: Database, table: str, path: Path, header: Row, under_it: Sequence[Row]) -> None:
    """Drops the rows of units under the header, and the whole header again where files were pasted together."""
    if under_it:
        warn(f"{path}: skipped {count(len(under_it), 'row')} under the header, with units or notes and no values.")
        first = f"SELECT rowid FROM {table} WHERE coalesce({_cells(len(header))}) IS NOT NULL LIMIT {len(under_it)}"
        db.execute(f"DELETE FROM {table} WHERE rowid IN ({first})")
    if len(header) > 1 and (repeats := _drop_copies(db, table, header)):
        warn(f"{path}: skipped {count(repeats, 'repeat')} of the header.")
        for row in under_it:
            _drop_copies(db, table, row)


def _drop_copies(db: Database, table: str, row: Row) -> int:
    """Drops the rows that start with the same cells as `row`, and counts them."""
    same = " AND ".join(f"coalesce(c{index}, '') = ?" for index in range(len(row[:8])))
    return int(db.value(f"DELETE FROM {table} WHERE {same}", *row[:8])) if any(row[:8]) else 0


def _drop_totals(db: Database, table: str, path: Path, width: int, every_row: bool) -> None:
    """Drops a last row that starts with a word such as Total that no other row has there.

    To train without it costs little, so a gap or one column's sum will do. Where `every_row` is to be predicted, it must
    have nothing else but sums, and a gap.
    """
    filled = f"FROM {table} WHERE coalesce({_cells(width)}) IS NOT NULL"
    last = db.value(f"SELECT max(rowid) {filled}") or 0
    for position, *row in db.rows(f"SELECT rowid, {_cells(width)} {filled} AND rowid > {max(last - LAST_ROWS, 1)}"):
        (at, word), *others = [(index, cell) for index, cell in enumerate(row) if cell]
        if not TOTALS.fullmatch(fold(word)) or db.value(f"SELECT count(*) FROM {table} WHERE c{at} = ?", word) > 1:
            continue
        sums = [_is_sum(db, table, position, index) for index, _ in others[:20]]
        is_certain = len(sums) > 1 and all(sums) and None in row
        if is_certain or (not every_row and (None in row or any(sums))):
            warn(f"{path}: skipped the row of totals at the end.")
            db.execute(f"DELETE FROM {table} WHERE rowid = {position}")
        elif any(sums) or None in row:
            warn(f"{path}: the row {word!r} at the end is read as any other. If it holds totals, remove it.")


def _is_sum(db: Database, table: str, position: int, index: int) -> bool:
    """Tells whether a cell is the sum of those above it, with either decimal mark."""
    sums = [f"sum(as_{mark}_number(c{index}))" for mark in ("point", "comma")]
    halves = ", ".join(f"{total} FILTER (rowid <= {position}) / {total} FILTER (rowid = {position})" for total in sums)
    return any(ratio and math.isclose(ratio, 2, rel_tol=1e-3) for ratio in db.row(f"SELECT {halves} FROM {table}"))


def _warn_of_empty_rows(db: Database, table: str, path: Path, width: int) -> None:
    if rows := db.value(f"SELECT count(*) FROM {table} WHERE coalesce({_cells(width)}) IS NULL"):
        warn(f"{path} has {count(rows, 'row')} with no cell filled. Each counts as a row whose values are all missing.")
