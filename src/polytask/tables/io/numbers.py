"""Measures all of a table's columns of numbers in one pass, since a query for each is slow on a wide table."""

from collections.abc import Sequence
from typing import NamedTuple

from polytask.columns.fitting import Span
from polytask.tables.io.database import Database, stacked

SPAN = "count({0}), min({0}), max({0}), bool_and({0} = floor({0}))"
WIDE = 200  # columns; DuckDB plans a query in a time that grows with the square of its aggregates
HEAD = 20  # rows, which rule out most columns of other text
AS_DOUBLE = "nullif(try_cast({} AS DOUBLE), 'nan'::DOUBLE)"  # reads plain numerals, and such gaps as NA

IS_PLAIN = (
    r"CASE WHEN regexp_full_match(x, '-?(0|[1-9]\d{0,99})(\.\d+)?(e[+-]?\d\d?)?') THEN true ELSE is_missing(x) END"
)
SHOWS_POINT = r"CASE WHEN number IS NOT NULL AND contains(x, '.') THEN NOT regexp_matches(x, '^-?[1-9]\d{0,2}\.\d{3}($|e)') END"  # 1.200 does not
DECIMALS = "CASE WHEN shows_point IS NOT NULL AND NOT contains(x, 'e') THEN strlen(x) - instr(x, '.') END"


class Numerals(NamedTuple):
    """Describes a column of text whose cells are all like -12.5 or missing, and not all like 1.200."""

    span: Span
    fraction: str | None  # a cell that shows the decimal point; None if there is none, or if 1.10 may stand beside 1.1


def spans(db: Database, relation: str, numbers: Sequence[str]) -> list[Span]:
    """Measures each of some SQL expressions."""
    if len(numbers) <= WIDE:
        row = db.row(f"SELECT {', '.join(map(SPAN.format, numbers))} FROM {relation}") if numbers else ()
        return [Span(*row[at : at + 4]) for at in range(0, len(row), 4)]
    query = f"SELECT {SPAN.format('x')} FROM {stacked(relation, numbers)} GROUP BY place ORDER BY place::INT"
    return [Span(*span) for span in db.rows(query)]


def plain_numerals(db: Database, relation: str, texts: Sequence[str]) -> dict[str, Numerals]:
    """Finds those of the columns `texts` that a cast reads."""
    if texts:
        head = stacked(f"(FROM {relation} LIMIT {HEAD})", texts)
        found = db.rows(f"SELECT place::INT FROM {head} GROUP BY place HAVING bool_and({IS_PLAIN})")
        texts = [texts[place] for (place,) in found]
    if not texts:
        return {}
    cells = f"""SELECT *, {AS_DOUBLE.format("x")} AS number, {SHOWS_POINT} AS shows_point, {DECIMALS} AS decimals
        FROM {stacked(relation, texts)}"""
    rows = db.rows(f"""
        SELECT place::INT, {SPAN.format("number")}, min(x) FILTER (shows_point AND number <> floor(number)),
            min(decimals) < max(decimals) AND bool_or(decimals > 1 AND ends_with(x, '0'))
        FROM ({cells}) GROUP BY place HAVING bool_and({IS_PLAIN}) AND bool_or(shows_point) IS NOT false
    """)
    return {
        texts[place]: Numerals(Span(*span), None if may_look_alike else fraction)
        for place, *span, fraction, may_look_alike in rows
    }
