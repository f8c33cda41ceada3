"""The rows of a loaded text file that are not data: units, repeated headers, totals, and rows with no cell filled."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from polytask.core.errors import count, warn
from polytask.core.text import fold
from polytask.tables.io.database import Database
from polytask.tables.io.layout import Row

TOTALS = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|итого|合计|总计|合計|합계):?")


def _cells(width: int) -> str:
    return ", ".join(f"c{index}" for index in range(width))


def drop_empty_rows(db: Database, table: str, width: int) -> np.ndarray:
    """Gives the positions that they had."""
    is_empty = f"coalesce({_cells(width)}) IS NULL"
    if not db.rows(f"FROM {table} WHERE {is_empty} LIMIT 1"):
        return np.empty(0, int)
    numbered = f"SELECT row_number() OVER () - 1 AS position, {is_empty} AS is_empty FROM {table}"
    positions: np.ndarray = db.arrow(f"SELECT position FROM ({numbered}) WHERE is_empty").column(0).to_numpy()
    db.execute(f"DELETE FROM {table} WHERE {is_empty}")
    return positions


def drop_header_rows(db: Database, table: str, path: Path, header: Row, under_it: Sequence[Row]) -> None:
    """Those right under the header, and all of them again where files were pasted together."""
    if under_it:
        warn(f"{path}: skipped {count(len(under_it), 'row')} under the header, with units or notes and no values.")
        first = f"SELECT rowid FROM {table} WHERE coalesce({_cells(len(header))}) IS NOT NULL LIMIT {len(under_it)}"
        db.execute(f"DELETE FROM {table} WHERE rowid IN ({first})")
    if len(header) > 1 and (repeats := _drop_copies(db, table, header)):
        warn(f"{path}: skipped {count(repeats, 'repeat')} of the header.")
        for row in under_it:
            _drop_copies(db, table, row)


def _drop_copies(db: Database, table: str, row: Row) -> int:
    """A row is known by its first cells."""
    same = " AND ".join(f"coalesce(c{index}, '') = ?" for index in range(len(row[:8])))
    return int(db.rows(f"DELETE FROM {table} WHERE {same}", *row[:8])[0][0]) if any(row[:8]) else 0


def drop_totals(db: Database, table: str, path: Path, width: int, every_row: bool) -> None:
    """A row of totals starts with a word such as Total that no other row has there.

    To train without it costs little, so a gap or one column's sum will do. Where `every_row` is to be predicted, it must
    have nothing else but sums, and a gap.
    """
    filled = f"FROM {table} WHERE coalesce({_cells(width)}) IS NOT NULL"
    last = db.rows(f"SELECT max(rowid) {filled}")[0][0] or 0
    for position, *row in db.rows(f"SELECT rowid, {_cells(width)} {filled} AND rowid > {max(last - 3, 1)}"):
        (at, word), *others = [(index, cell) for index, cell in enumerate(row) if cell]
        if not TOTALS.fullmatch(fold(word)) or db.rows(f"SELECT count(*) FROM {table} WHERE c{at} = ?", word)[0][0] > 1:
            continue
        sums = [_is_sum(db, table, position, index) for index, _ in others[:20]]
        is_certain = len(sums) > 1 and all(sums) and None in row
        if is_certain or (not every_row and (None in row or any(sums))):
            warn(f"{path}: skipped the row of totals at the end.")
            db.execute(f"DELETE FROM {table} WHERE rowid = {position}")
        elif any(sums) or None in row:
            warn(f"{path}: the row {word!r} at the end is read as any other. If it holds totals, remove it.")


def _is_sum(db: Database, table: str, position: int, index: int) -> bool:
    """Whether a cell is the sum of those above it, with either decimal mark."""
    sums = [f"sum(as_{mark}_number(c{index}))" for mark in ("point", "comma")]
    halves = ", ".join(f"{total} FILTER (rowid <= {position}) / {total} FILTER (rowid = {position})" for total in sums)
    return any(ratio and math.isclose(ratio, 2, rel_tol=1e-3) for ratio in db.rows(f"SELECT {halves} FROM {table}")[0])


def warn_of_empty_rows(db: Database, table: str, path: Path, width: int) -> None:
    if rows := db.rows(f"SELECT count(*) FROM {table} WHERE coalesce({_cells(width)}) IS NULL")[0][0]:
        warn(f"{path} has {count(rows, 'row')} with no cell filled. Each counts as a row whose values are all missing.")
