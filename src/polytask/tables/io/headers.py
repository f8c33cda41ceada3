"""Reads a header of several rows: finds which rows under it describe the columns, and names the columns."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

from polytask.core.text import LIMIT_SIGNS, MISSING, fold
from polytask.tables.io.layout import DASHES, Layout, is_number
from polytask.tables.io.raw import Loading

MOST_ROWS = 3  # under the header that describe it
MOST_CELLS = 5_000  # that are looked at
SURVEY_WORDS = ("Response", "Open-Ended Response")  # in SurveyMonkey's second row
QUALTRICS_ID = '{"ImportId":'  # starts the cells of the last row of its header
DATE = re.compile(r".*(\d[-/.:]\w+[-/.:]\d|\d,? \d{4}|\d \w+ \d{4}).*")
RULER = re.compile(r":?[-=]{3,}:?")

Row = Sequence[str]


def read_header(loading: Loading, layout: Layout, nulls: Sequence[str], comment: str | None) -> tuple[Row, list[Row]]:
    """Returns the names of the columns, and the rows under the header that hold no data."""
    names: Row = layout.names
    rows: list[Row] = [row for row in layout.below if len(row) == len(names)]
    rows = [row for row in rows if not (comment and row[0].startswith(comment))]
    if not loading.rules.whole_headers:
        return names, rows[:1] if rows and _is_units_row(rows[0], rows[1:100]) else []
    depth = _describing_rows(loading, names, rows[: max(MOST_CELLS // len(names), 30)], nulls)
    if not any(names):
        return names, rows[:depth]
    if layout.above and any(layout.above[2:]) and not (names[0] and _is_complete(names)):
        names = _joined_names(layout.above, names, loading.expected)
    elif depth and not _is_complete(names):
        names = _joined_names(names, rows[0], loading.expected)
    # pandas writes the name of an index in a row of its own, under a header of several rows.
    if (layout.above or depth) and (unnamed := unnamed_at_start(names)):
        for at, row in enumerate(rows[: depth + 1]):
            if all(row[:unnamed]) and not any(row[unnamed:]) and not any(map(_is_value, row)):
                return [*row[:unnamed], *names[unnamed:]], rows[: max(depth, at + 1)]
    return names, rows[:depth]


def _describing_rows(loading: Loading, names: Row, rows: Sequence[Row], nulls: Sequence[str]) -> int:
    """Counts how many of the rows under a header hold units, questions or the like."""
    conventions = loading.conventions
    of_training = [conventions.header_rows.get(conventions.key(name)) for name in names]
    markers = chain(nulls, conventions.missing, *conventions.missing_by_column.values(), *conventions.words.values())
    blanks = {"", "none", *MISSING, *(fold(str(text)) for text in markers)}
    for depth in range(min(MOST_ROWS, len(rows)), 0, -1):
        if any(cell.startswith(QUALTRICS_ID) for cell in rows[depth - 1]):
            return depth
        unknown = (row for row in rows[:depth] if not _is_as_in_training(row, of_training))
        if all(_describes(row, rows[depth:], blanks, loading.every_row) for row in unknown):
            return depth
    return 0


def _is_as_in_training(row: Row, of_training: Sequence[Row | None]) -> bool:
    known = [(cell, cells) for cell, cells in zip(row, of_training, strict=True) if cells]
    is_alike = any(cell for cell, _ in known) and all(cell in cells for cell, cells in known)
    return is_alike and not any(_is_value(cell) for cell, cells in zip(row, of_training, strict=True) if not cells)


def _describes(row: Row, below: Sequence[Row], blanks: Collection[str], every_row: bool) -> bool:
    """Tells whether no cell is like those below it, and enough are what those could not be.

    Where `every_row` is to be predicted, a new category is no sign of that.
    """
    filled = [cell for cell in row if cell]
    if all(map(RULER.fullmatch, filled)) or (below and all(cell in DASHES for cell in filled)):
        return True
    of_a_survey = any(cell in SURVEY_WORDS for cell in filled)
    misplaced = new_categories = over_nothing = undecided = 0
    for cell, cells in zip(row, zip(*below, strict=True), strict=False):
        if not _is_filled(cell, blanks):
            continue
        column = [text for text in cells if _is_filled(text, blanks)]
        has_values = sum(map(_is_value, column)) > 0.8 * len(column)
        is_tick_box = of_a_survey and cell not in SURVEY_WORDS  # which holds the name of its option
        if (cell in column and not is_tick_box) or (_is_value(cell) and (has_values or not column)):
            return False
        if has_values or cell in SURVEY_WORDS:
            misplaced += 1
        elif not column:
            over_nothing += 1
        elif not every_row and _is_closed(column):
            new_categories += 1
        elif cell not in column:
            undecided += 1
    if misplaced + new_categories > 1:
        return True
    return bool(misplaced or over_nothing) and not (undecided or new_categories)


def _is_filled(cell: str, blanks: Collection[str]) -> bool:
    return fold(cell) not in blanks and not re.fullmatch(r"#(N/A|.*[!?])", cell)


def _is_value(cell: str) -> bool:
    """Tells whether it is a number or a date."""
    return is_number(cell.lstrip(LIMIT_SIGNS).removeprefix(".")) or (len(cell) < 50 and bool(DATE.fullmatch(cell)))


def _is_closed(column: Sequence[str]) -> bool:
    """Tells whether its categories are so common that a new one would be a surprise."""
    return len(column) >= 20 and min(Counter(column).values()) >= 3


def _is_units_row(first: Row, below: Sequence[Row]) -> bool:
    """Stands in for `_describing_rows` without the rule `whole_headers`."""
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


def _is_complete(header: Row) -> bool:
    """Tells whether a header names each column once. Those at its start may lack a name, as an index does."""
    names = list(header[unnamed_at_start(header) :])
    return all(names) and len(set(names)) == len(names)


def unnamed_at_start(header: Row) -> int:
    return next((at for at, name in enumerate(header) if name), 0)


def _joined_names(upper: Row, lower: Row, expected: Collection[str]) -> list[str]:
    """Makes one name for each column. A cell of the upper row also stands over the empty ones to its right."""
    headings: list[str] = []
    for cell in upper:
        headings.append(headings[-1] if headings and not cell else cell)
    spans = Counter(heading for heading, own, name in zip(headings, upper, lower, strict=True) if own or name)
    repeats, lower_is_complete = Counter(lower), _is_complete(lower)
    names = []
    for heading, own, name in zip(headings, upper, lower, strict=True):
        prefers_upper = fold(own) in expected or not (lower_is_complete or fold(name) in expected)
        if not name or (own and spans[heading] == 1 and prefers_upper):
            names.append(own)
        elif not heading or (repeats[name] == 1 and name not in upper):
            names.append(name)
        else:
            names.append(f"{heading}.{name}")
    return names
