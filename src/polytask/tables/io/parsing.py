"""SQL that reads a column's cells as numbers, truth values or dates, and what to say of those that it cannot."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polytask.columns.encoding import CellType
from polytask.core.errors import PolytaskError, count, warn
from polytask.core.text import LIMIT_SIGNS
from polytask.tables.io.database import literal, sql_list
from polytask.tables.io.formats import DATE_ORDER, DECIMAL

if TYPE_CHECKING:
    from polytask.tables.io.table import Table

NOUNS = {"number": "a number", "flag": "yes or no", "time": "a date"}


class Unread(NamedTuple):
    """The cells of a column that a reading fails on, and the first of them."""

    good: int
    bad: int
    infinite: bool
    row: int
    example: str


def checked_reading(table: "Table", name: str, cell_type: CellType, refusal: str | None) -> str:
    """The first reader mostly reads every cell, and then spares DuckDB the others."""
    if cell_type == "number" and _is_plain(table, name):
        return f"{table.cell(name)}::DOUBLE"
    first, *others = _readers(table, name, cell_type)
    span = table.typed_spans.get(table.cell(name)) if cell_type == "number" else None
    if span and (not span.filled or math.isfinite(span.high - span.low)):
        return first
    reading, unread = first, _unread(table, name, first)
    if unread and others and table.rules.reads_as_trained:
        reading = f"coalesce({', '.join([first, *others])})"
        unread = _unread(table, name, reading)
    if unread:
        _report(table, name, cell_type, unread, refusal)
    return reading


def _is_plain(table: "Table", name: str) -> bool:
    """Whether nothing asks for a decimal comma, and no cell needs more than a cast."""
    trained = table.conventions.columns.get(table.conventions.key(name))
    if table.options.decimal == "," or table.sql_type(name) != "VARCHAR":
        return False
    may_be_plain = trained.decimal == "." if trained else table.is_wide and table.rules.reads_as_trained
    return may_be_plain and table.cell(name) in table.plain_numerals


def _readers(table: "Table", name: str, cell_type: CellType) -> list[str]:
    """SQL for each way to read a cell. The first that can read it counts, whatever the other rows hold."""
    cell, profile = table.cell(name), table.profile(name)
    if cell_type == "time" and table.sql_type(name) == "TIMESTAMP":
        return [cell]
    if cell_type == "number":
        return _number_readers(table, name)
    if cell_type == "flag":
        as_numbers = table.rules.reads_as_trained and table.cell_type(name) != "flag"
        numbers = _number_readers(table, name) if as_numbers else [f"as_point_number({cell}::VARCHAR)"]
        return [f"as_boolean({cell}::VARCHAR)", *(f"number_as_boolean({each})" for each in numbers)]
    if profile is None or (not table.rules.reads_as_trained and profile.cell_type == "number"):
        return [f"number_as_date({_number_readers(table, name)[0]})"]
    order = table.formats.choose(DATE_ORDER, name, profile)
    serials = [f"number_as_date({DECIMAL.sql(mark, cell)})" for mark in DECIMAL.options]
    orders = (order, DATE_ORDER.other(order))
    worded = [f"as_worded_{each}_date({cell})" for each in orders if table.conventions.rules.dates_in_words]
    return [*(DATE_ORDER.sql(each, cell) for each in orders), *worded, *serials]


def _number_readers(table: "Table", name: str) -> list[str]:
    cell, profile = table.cell(name), table.profile(name)
    if profile is None:
        return [f"try_cast({cell} AS DOUBLE)"]
    mark = table.formats.choose(DECIMAL, name, profile)
    cells = [cell, f"ltrim({cell}, {literal(LIMIT_SIGNS)})"] if table.conventions.reads_limits(name) else [cell]
    numbers = [DECIMAL.sql(each, text) for text in cells for each in (mark, DECIMAL.other(mark))]
    return [*numbers, f"as_seconds({cell})"]


def _unread(table: "Table", name: str, reading: str) -> Unread | None:
    text = f"{table.cell(name)}::VARCHAR"
    cells = f"(SELECT row_number() OVER () AS row, {text} AS text, {reading} AS x FROM {table.relation})"
    is_word = f"list_contains({sql_list(table.conventions.words_in(name))}::VARCHAR[], text)"
    is_bad = f"CASE WHEN x IS NULL THEN NOT is_missing(text) AND NOT {is_word} ELSE false END"
    is_infinite = "isinf(try_cast(x AS DOUBLE))"
    totals = f"count(x), count(*) FILTER ({is_bad}), count(*) FILTER ({is_infinite})"
    good, bad, infinite = table.db.rows(f"SELECT {totals} FROM {cells}")[0]
    if not bad and not infinite:
        return None
    row, example = table.db.rows(f"SELECT row, text FROM {cells} WHERE {is_infinite if infinite else is_bad} LIMIT 1")[
        0
    ]
    return Unread(good, bad, bool(infinite), int(table.positions_in_file(np.array(row - 1))) + 1, example)


def _report(table: "Table", name: str, cell_type: CellType, unread: Unread, refusal: str | None) -> None:
    where = f"{table.title}: column {name!r} has {unread.example[:60]!r} in data row {unread.row:,}"
    if unread.infinite:
        raise PolytaskError(f"{where}, an infinite value. Replace it with a number, or leave the cell empty.")
    where += f", which is not {NOUNS[cell_type]} ({count(unread.bad, 'such cell')})."
    profile = table.profile(name)
    are_stand_ins = cell_type == "number" and profile and profile.words
    if refusal or (unread.bad > max(unread.good, 1) and not are_stand_ins):
        raise PolytaskError(f"{where} {refusal or 'Check that this is the right column, and mend its cells.'}")
    warn(f"{where} Read as missing. If the column holds categories, train with data.categorical=[{name}].")
