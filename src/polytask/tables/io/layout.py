"""Finds where the table lies in a text file: its separator and its header.

DuckDB's own sniffer is not used: on a title, a blank line or a comment it drops or merges rows in silence.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from polytask.core.text import fold

SEPARATORS = (",", ";", "\t", "|")
DASHES = ("-", "--", "–", "—")
HEADER_WITHIN = 50  # rows
NEARBY = 3  # rows
_NUMBER = re.compile(r"[-−+($€£]*\d[\d.,' \xa0]*(e[+-]?\d+)?[-)%€ ]*", re.IGNORECASE)

Row = Sequence[str | None]
Record = tuple[int, int, list[str]]  # a row that is not blank: its first line, the line after it, and its cells


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "" where the header has no name
    skip: int  # lines before the first row of data
    titles: int  # lines above the header that hold text
    below: list[list[str]]  # the first rows under the header
    above: list[str] | None = None  # the line right above it, if that is as wide


def is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER.fullmatch(cell))


def hits(row: Row, expected: Collection[str]) -> int:
    """Returns how many of the `expected` names, which are folded, a row has."""
    return len({fold(cell) for cell in row if cell}.intersection(expected))


def find_layout(
    lines: Sequence[str], separator: str | None, quote: str, skip: int | None, header: bool, expected: Collection[str]
) -> Layout | None:
    """Reads the layout off a file's first lines. Returns None if they hold nothing."""
    start = skip or 0
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        separator, start = separator or declared[1], max(start, 1)
    present = [mark for mark in SEPARATORS if mark == SEPARATORS[0] or any(mark in line for line in lines)]
    if not separator and len(present) > 1:
        separator = max(present, key=lambda mark: _fit(lines[start:], mark, quote))
    separator = separator or present[0]
    return layout_of(_parse(lines, start, separator, quote), separator, start, skip is None, header, expected)


def layout_of(
    records: Sequence[Record], separator: str, start: int, seeks_header: bool, header: bool, expected: Collection[str]
) -> Layout | None:
    """Finds the header among the rows from line `start` on. Unless it `seeks_header`, that is the first of them."""
    if not records:
        return None
    rows = [row for _, _, row in records]
    if not header:
        return Layout(separator, [""] * len(rows[0]), start, 0, rows)
    at = _row_with_names(rows, _header_row(rows), expected) if seeks_header else 0
    line, next_line, names = records[at]
    is_close = at and records[at - 1][1] == line and len(rows[at - 1]) == len(names)
    if is_close and not names[0] and rows[at + 1 :]:  # pandas leaves a row for the name of an index
        next_line = records[at + 1][0]
    return Layout(separator, names, next_line, at, rows[at + 1 :], rows[at - 1] if is_close else None)


def _row_with_names(rows: Sequence[Row], guess: int, expected: Collection[str]) -> int:
    """Returns the row that looks like the header, or an equally wide one nearby with more of the `expected` names."""
    near = range(max(guess - NEARBY, 0), min(guess + NEARBY + 1, len(rows)))
    alike = [at for at in near if len(rows[at]) == len(rows[guess])]
    return max([guess, *alike], key=lambda at: hits(rows[at], expected))


def _parse(lines: Sequence[str], start: int, separator: str, quote: str) -> list[Record]:
    reader = csv.reader(lines[start:], delimiter=separator, quotechar=quote or None, skipinitialspace=True)
    records, line = [], start
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                records.append((line, start + reader.line_num, cells))
            line = start + reader.line_num
    except csv.Error:  # a quote that never closes: the full read names its line
        pass
    return records


def _fit(lines: Sequence[str], separator: str, quote: str) -> tuple[int, int]:
    """Scores how regular a table the separator makes. Lines are also tried alone, as a stray quote hides the rest."""
    alone = [record for line in lines for record in _parse([line], 0, separator, quote)]
    return max(_regularity([row for *_, row in records]) for records in (_parse(lines, 0, separator, quote), alone))


def _regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """Returns how many rows share the commonest width above 1, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((times, width) for width, times in widths.items()), default=(0, 0))


def _header_row(rows: Sequence[Row]) -> int:
    """Returns the first row that names most of the columns in use, or a fuller row of words right below it."""
    width = _regularity(rows)[1] or 1
    body = [row for row in rows if len(row) == width]
    used = sum(any(row[index] for row in body) for index in range(width))
    filled = [sum(map(bool, row)) if len(row) >= used - 1 else 0 for row in rows[:HEADER_WITHIN]]
    filled = [
        0 if (row[0] or "").startswith("# ") and len(row) != width else n for row, n in zip(rows, filled, strict=False)
    ]
    at = next((index for index, cells in enumerate(filled) if 2 * cells > used), 0)
    for below in range(at + 1, len(filled)):
        if filled[at] >= used or any(map(is_number, rows[below])):
            break
        if filled[below] > filled[at] and any(any(map(is_number, row)) for row in rows[below + 1 :]):
            at = below
    return at
