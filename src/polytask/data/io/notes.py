"""The rows of a loaded text file that are not data: units, repeated headers, totals, and rows with no cell filled."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from polytask.core.errors import count, warn
from polytask.core.text import LIMIT_SIGNS, MISSING, fold
from polytask.data.io.database import Database
from polytask.data.io.layout import Row, is_number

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


def drop_notes(db: Database, table: str, path: Path, names: Sequence[str]) -> None:
    cells = _cells(len(names))
    filled = f"FROM {table} WHERE coalesce({cells}) IS NOT NULL"
    head = db.rows(f"SELECT rowid, {cells} {filled} LIMIT 100")
    if head and _is_units_row(head[0][1:], [row[1:] for row in head[1:]]):
        warn(f"{path}: skipped the row under the header, which holds units or notes, not values.")
        db.execute(f"DELETE FROM {table} WHERE rowid = {head[0][0]}")
    if len(names) > 1 and any(first := names[:8]):
        same = " AND ".join(f"coalesce(c{index}, '') = ?" for index in range(len(first)))
        if repeats := db.rows(f"DELETE FROM {table} WHERE {same}", *first)[0][0]:
            warn(f"{path}: skipped {count(repeats, 'repeat')} of the header.")
    last = db.rows(f"SELECT max(rowid) {filled}")[0][0] or 0
    for position, *row in db.rows(f"SELECT rowid, {cells} {filled} AND rowid > {max(last - 3, 1)}"):
        if _is_total(db, table, position, row):
            warn(f"{path}: skipped the row of totals at the end.")
            db.execute(f"DELETE FROM {table} WHERE rowid = {position}")


def _is_units_row(first: Row, below: Sequence[Row]) -> bool:
    """Whether the row under the header describes the columns ("kg", "-") rather than being data."""
    if len(below) < 3:
        return False
    over_numbers, others = [], []
    for cell, column in zip(first, zip(*below, strict=True), strict=True):
        if sum(map(is_number, column)) > 0.8 * sum(map(bool, column)):
            over_numbers.append(cell)
        elif cell and fold(cell) not in MISSING:
            if cell in column:
                return False
            others.append(cell)
    words = [cell for cell in over_numbers if cell and fold(cell) not in MISSING]
    if not words or any(is_number(word.lstrip(LIMIT_SIGNS)) for word in words):
        return False
    return len(words) > 1 or not others


def _is_total(db: Database, table: str, position: int, row: list[str | None]) -> bool:
    """It starts with a word such as Total that no other row has there, and has a gap or a column's sum."""
    at, word = next((index, cell) for index, cell in enumerate(row) if cell)
    if not TOTALS.fullmatch(fold(word)) or db.rows(f"SELECT count(*) FROM {table} WHERE c{at} = ?", word)[0][0] > 1:
        return False
    sums = [f"sum(as_point_number(c{index}))" for index in range(min(len(row), 20))]
    halves = ", ".join(f"{each} FILTER (rowid <= {position}) / {each} FILTER (rowid = {position})" for each in sums)
    ratios = db.rows(f"SELECT {halves} FROM {table}")[0]
    return None in row or any(ratio and math.isclose(ratio, 2, rel_tol=1e-3) for ratio in ratios)
