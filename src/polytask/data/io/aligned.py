"""Text whose columns are set apart by spaces, as `DataFrame.to_string`, R and many instruments write it."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.data.io.layout import HEADER_WITHIN, hits

RULER = re.compile(r"[-=+\s]*[-=]{3}[-=+\s]*|```.*\s*")

Splitter = Callable[[str], list[str]]


def header_line(lines: Sequence[str], expected: Collection[str]) -> tuple[int, int]:
    """The first line with the most of the `expected` names among its words, and how many it has."""
    found = {
        at: max(hits(split(line), expected) for split in (_at_gaps, _at_spaces))
        for at, line in enumerate(lines[:HEADER_WITHIN])
        if _is_row(line)
    }
    return max(found.items(), key=lambda pair: pair[1], default=(0, 0))


def write_as_csv(source: Path, target: Path, start: int, expected: Collection[str], title: Path) -> None:
    """Line for line, so that messages name the right ones. The header is the line at `start`."""

    def table_lines() -> Iterator[tuple[int, str]]:
        with source.open(encoding="utf-8") as text:
            for number, line in enumerate(islice(text, start, None), start + 1):
                yield number, re.sub("^# ", "  ", line) if number == start + 1 else line

    def rows() -> Iterator[tuple[int, str]]:
        return ((number, line.rstrip()) for number, line in table_lines() if _is_row(line))

    header = next(rows())[1]
    splitters: list[Splitter] = [
        _at_gaps,
        partial(_at_positions, _positions(header, (line for _, line in rows()))),
        _at_spaces,
    ]
    fitting, misfit = [], (0, "")
    for split in splitters:
        names = _names(split, [line for _, line in islice(rows(), 2)])
        if misfit := next(
            ((number, line) for number, line in islice(rows(), 1, None) if len(split(line)) != len(names)), ()
        ):
            continue
        if len(names) > 1:
            fitting.append((split, names))
    if not fitting:
        number, line = misfit or next(rows())
        raise PolytaskError(
            f"{title} seems to have its columns set apart by spaces, but line {number} does not fit the header: "
            f"{line[:80]!r}. Mend the line, or save the table with commas or tabs."
        )
    split, names = max(fitting, key=lambda pair: hits(pair[1], expected))
    with target.open("w", encoding="utf-8", newline="") as file:
        file.write("\n" * start)
        cells = (split(line) if _is_row(line) else [] for _, line in islice(table_lines(), 1, None))
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(names)
        writer.writerows(cells)


def _is_row(line: str) -> bool:
    return bool(line.strip()) and not RULER.fullmatch(line)


def _names(split: Splitter, first_lines: Sequence[str]) -> list[str]:
    """pandas and R number the rows in a first column that has no name."""
    names, first = split(first_lines[0]), split(first_lines[-1])
    has_room = first_lines[0].startswith((" ", '"'))
    return ["", *names] if has_room and len(first) == len(names) + 1 and first[0].isdigit() else names


def _at_gaps(line: str) -> list[str]:
    return re.split(r"\s{2,}|\t", line.strip())


def _at_spaces(line: str) -> list[str]:
    """Quotes hold a cell together."""
    return [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|(\S+)', line)]


def _at_positions(starts: Sequence[int], line: str) -> list[str]:
    """Nothing for a line with a gap inside a cell, where two columns have run together."""
    cells = [line[start:end].strip() for start, end in pairwise([*starts, None])]
    return [] if any("  " in cell for cell in cells) else cells


def _positions(header: str, lines: Iterator[str]) -> list[int]:
    """Where each column starts: after a place at which every line has a space."""
    in_body = np.zeros(len(header), bool)
    for line in islice(lines, 1, None):
        in_body = np.pad(in_body, (0, len(line) - len(in_body))) if len(line) > len(in_body) else in_body
        in_body[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
    used = "".join("x" if filled or header[at : at + 1].strip() else " " for at, filled in enumerate(in_body))
    starts = []
    # Strips that are one space apart may be one column: the words of a name, or a date and its time.
    for block in re.finditer(r"x+( x+)*", used):
        strips = [(block.start() + strip.start(), block.start() + strip.end()) for strip in re.finditer("x+", block[0])]
        is_whole = [bool(header[start:end].strip()) and in_body[start:end].any() for start, end in strips]
        if block.start() and not header[block.start() : block.end()].strip():
            return []
        # The rest of a name or a cell lies to the left where a table is aligned to the right, and else to the right.
        if header.startswith(" ") or not is_whole[0]:
            last = max((at for at, whole in enumerate(is_whole) if whole), default=0)
            begins = [True, *(whole and at < last for at, whole in enumerate(is_whole[:-1]))]
        else:
            begins = is_whole
        starts += [start for (start, _), is_first in zip(strips, begins, strict=True) if is_first]
    return starts
