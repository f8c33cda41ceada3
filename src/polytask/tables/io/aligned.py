"""Reads text whose columns are set apart by spaces, as `DataFrame.to_string`, R and many instruments write it."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.tables.io.layout import HEADER_WITHIN, Layout, hits

RULER = re.compile(r"[-=+\s]*[-=]{3}[-=+\s]*|```.*\s*")

Splitter = Callable[[str], list[str]]


def aligned_header(lines: Sequence[str], layout: Layout, skip: int, expected: Collection[str]) -> int | None:
    """Returns the header's line, if separators gave nothing of use and spaces seem to set the columns apart."""
    known = hits(layout.names, expected)
    if known and not layout.titles:
        return None
    found = {
        at: max(hits(split(line), expected) for split in (_at_gaps, _at_spaces))
        for at, line in enumerate(lines[skip : skip + HEADER_WITHIN], skip)
        if _is_row(line)
    }
    if not found:
        return None
    at = max(found, key=found.__getitem__)
    if known and (found[at] <= known or at >= layout.skip - 1):
        return None
    has_spaces = [len(line.split()) > 1 for line in lines[at:] if _is_row(line)]
    is_a_header = len(layout.names) == 1 or (found[at] and layout.separator not in lines[at])
    return at if is_a_header and sum(has_spaces) > 0.8 * len(has_spaces) else None


def write_as_csv(source: Path, target: Path, start: int, expected: Collection[str], title: Path) -> None:
    """Rewrites the file line for line, so that messages name the right lines. The header is the line at `start`.

    Of the ways to split that fit every line, the first that finds the most `expected` names is taken.
    """

    def body() -> Iterator[tuple[int, str]]:
        with source.open(encoding="utf-8") as text:
            yield from enumerate((line.rstrip() for line in islice(text, start + 1, None)), start + 2)

    def rows() -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in body() if _is_row(line))

    with source.open(encoding="utf-8") as text:
        header = re.sub("^# ", "  ", next(islice(text, start, None)).rstrip())  # NumPy writes it as a comment
    first_row = next(rows(), (0, header))[1]
    by_position = [partial(_at_positions, starts) for starts in _positions(header, (line for _, line in rows()))]
    fitting, misfit = [], None
    splitters: list[Splitter] = [_at_gaps, *by_position, _at_spaces]
    for split in splitters:
        names = _names(split, header, first_row)
        misfit = next(((number, line) for number, line in rows() if len(split(line)) != len(names)), None)
        if misfit is None and len(names) > 1:
            fitting.append((split, names))
    if not fitting:
        number, line = misfit or (start + 1, header)
        raise PolytaskError(
            f"{title} seems to have its columns set apart by spaces, but line {number} does not fit the header: "
            f"{line[:80]!r}. Mend the line, or save the table with commas or tabs."
        )
    split, names = max(fitting, key=lambda pair: hits(pair[1], expected))
    with target.open("w", encoding="utf-8", newline="") as file:
        file.write("\n" * start)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(names)
        writer.writerows(split(line) if _is_row(line) else [] for _, line in body())


def _is_row(line: str) -> bool:
    return bool(line.strip()) and not RULER.fullmatch(line)


def _names(split: Splitter, header: str, first_row: str) -> list[str]:
    """Splits the header. pandas and R number the rows in a first column that has no name."""
    names, first = split(header), split(first_row)
    has_room = header.startswith((" ", '"'))
    return ["", *names] if has_room and len(first) == len(names) + 1 and first[0].isdigit() else names


def _at_gaps(line: str) -> list[str]:
    return re.split(r"\s{2,}|\t", line.strip())


def _at_spaces(line: str) -> list[str]:
    """Splits a line at any space outside quotes."""
    return [quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|(\S+)', line)]


def _at_positions(starts: Sequence[int], line: str) -> list[str]:
    """Cuts a line at `starts`. One with a gap inside a cell, where two columns have run together, gives nothing."""
    cells = [line[start:end].strip() for start, end in pairwise([*starts, None])]
    return [] if any("  " in cell for cell in cells) else cells


def _positions(header: str, lines: Iterator[str]) -> list[list[int]]:
    """Finds where columns start, after places at which every line has a space. There may be two answers, or none."""
    in_body = np.zeros(len(header), bool)
    for line in lines:
        in_body = np.pad(in_body, (0, len(line) - len(in_body))) if len(line) > len(in_body) else in_body
        in_body[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
    used = "".join("x" if filled or header[at : at + 1].strip() else " " for at, filled in enumerate(in_body))
    starts = []
    # Strips that are one space apart may be one column: the words of a name, or a date and its time.
    for block in re.finditer(r"x+( x+)*", used):
        strips = [(block.start() + strip.start(), block.start() + strip.end()) for strip in re.finditer("x+", block[0])]
        is_whole = [bool(header[start:end].strip() and in_body[start:end].any()) for start, end in strips]
        if block.start() and not header[block.start() : block.end()].strip():
            return []
        # The rest of a name or a cell lies to the left where a table is aligned to the right, and else to the right.
        if header.startswith(" ") or not is_whole[0]:
            last = max((at for at, whole in enumerate(is_whole) if whole), default=0)
            begins = [True, *(whole and at < last for at, whole in enumerate(is_whole[:-1]))]
        else:
            begins = is_whole
        starts += [start for (start, _), is_first in zip(strips, begins, strict=True) if is_first]
    index = re.match("x+ ", used)
    if index and not header[: index.end()].strip() and used[index.end() :].startswith("x"):
        return [starts, sorted({*starts, index.end()})]  # the first strip, which has no name, may be an index
    return [starts]
