"""Loads a sheet of a workbook. Like a CSV file, it may have titles, totals, and numbers that were typed as text."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line, listing, suggest, warn
from polytask.core.settings import as_list
from polytask.tables.io.grid import read_grid
from polytask.tables.io.layout import HEADER_WITHIN, hits, layout_of
from polytask.tables.io.raw import Loading, Raw
from polytask.tables.io.text_files import HEAD_LINES, csv_options


def read_workbook(loading: Loading, path: Path) -> Raw:
    db, options = loading.db, csv_options(loading.options)
    rows = _sheet(path, loading.options.sheet, loading.expected).to_python(skip_empty_area=False)
    start, comment = options.get("skip", 0), options.get("comment")
    head = ([_unambiguous(cell).strip() for cell in row] for row in rows[start : start + HEAD_LINES])
    records = [(line, line + 1, cells) for line, cells in enumerate(head, start) if any(cells)]
    layout = layout_of(records, ",", start, "skip" not in options, options["header"], loading.expected)
    if layout is None:
        raise PolytaskError(f"{path} is empty. Export the table again.")
    body = [row for row in rows[layout.skip :] if not (comment and str(row[0]).startswith(comment))]
    width, nulls = len(layout.names), {"", *as_list(options.get("nullstr"))}

    def column(at: int, spell: Callable[[Any], str]) -> pa.Array:
        texts = (spell(row[at]) if at < width else "" for row in body)
        return pa.array([None if text in nulls else text for text in texts], pa.string())

    def load(names: list[str]) -> str:
        if len(names) < width or (len(names) > width and not options.get("null_padding")):
            raise PolytaskError(f"{path} has {width} columns, and data.csv.names has {len(names)}. Name each once.")
        spell = partial(_unambiguous, pads=loading.rules.numbers_among_text)
        cells = {f"c{at}": column(at, spell) for at in range(len(names))}
        kept = {f"kept{at}": column(at, _as_text) for at, name in enumerate(names) if loading.keeps(name)}
        trimmed = ", ".join(f"nullif(trim({cell}), '') AS {cell}" for cell in cells)
        return db.create("TABLE", f"SELECT * REPLACE ({trimmed}) FROM {db.register(pa.table(cells | kept))}")

    return read_grid(loading, path, layout, options, load)


def _sheet(path: Path, chosen: str | None, expected: Collection[str]) -> Any:
    """Returns the `chosen` sheet, or else the first that names an `expected` column, or else the first with cells."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        if chosen is not None and chosen not in book.sheet_names:
            raise PolytaskError(f"{path} has no sheet {chosen!r}. {suggest(chosen, book.sheet_names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([chosen] if chosen else book.sheet_names)]
    except CalamineError as error:
        raise PolytaskError(f"Cannot read {path}: {first_line(error)}. Save it again as xlsx or CSV.") from None
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if len(filled) == 1:
        return filled[0]
    found = next((sheet for sheet in filled if _names_a_column(sheet, expected)), filled[0])
    names = listing(sheet.name for sheet in filled)
    warn(f"{path} has the sheets {names}. Reading {found.name!r}; data.sheet picks another.")
    return found


def _names_a_column(sheet: Any, expected: Collection[str]) -> bool:
    return any(hits(list(map(_unambiguous, row)), expected) for row in sheet.to_python(nrows=HEADER_WITHIN))


def _as_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).replace("\r", "")


def _unambiguous(cell: Any, pads: bool = False) -> str:
    """Gives a fraction an exponent and, with `pads`, a fourth decimal, so that 1.234 never passes for a thousand."""
    text = _as_text(cell)
    if not isinstance(cell, float) or "." not in text or "e" in text:
        return text
    return f"{text}0e0" if pads and text[-4:-3] == "." else f"{text}e0"
