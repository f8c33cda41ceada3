"""CSV, TSV and workbooks into a table whose cells are all still text."""

import csv
import gzip
import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count, first_line, listing, suggest, warn
from polytask.core.settings import as_list
from polytask.tables.io.aligned import aligned_header, write_as_csv
from polytask.tables.io.database import Database
from polytask.tables.io.headers import read_header, unnamed_at_start
from polytask.tables.io.layout import HEADER_WITHIN, Layout, find_layout, hits
from polytask.tables.io.notes import drop_empty_rows, drop_header_rows, drop_totals, warn_of_empty_rows
from polytask.tables.io.raw import Loading, Raw, named
from polytask.tables.spec import ReadOptions

HEAD_LINES = 500
CSV_OPTIONS = (
    *("delim", "quote", "escape", "header", "skip", "names", "nullstr", "comment"),
    *("null_padding", "strict_mode", "ignore_errors", "max_line_size"),
)
ALIASES = {
    "sep": "delim",
    "delimiter": "delim",
    "skiprows": "skip",
    "quotechar": "quote",
    "na_values": "nullstr",
}
CAUSES = {
    "MISSING COLUMNS": ("fewer cells than the header's {}", "data.csv.null_padding=true fills it"),
    "TOO MANY COLUMNS": ("more cells than the header's {}", "data.csv.delim and data.csv.skip set the layout"),
    "UNQUOTED VALUE": ("a quote that does not close", "data.csv.quote and data.csv.escape set the quoting"),
}


def as_utf8(db: Database, path: Path, encoding: str) -> Path:
    """A scratch copy of a text file: unpacked, in UTF-8, with one kind of line end."""
    copy = db.scratch / f"{db.fresh_name()}.txt"
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding) as source,
            copy.open("w", encoding="utf-8", newline="\n") as target,
        ):
            shutil.copyfileobj(source, target)
    except LookupError:
        raise PolytaskError(f"Unknown data.encoding {encoding!r}. Name a Python codec: gbk, utf-16, cp1252.") from None
    except UnicodeError:
        raise PolytaskError(
            f"{path} is not {encoding} text. Set data.encoding to what it was saved in: gbk, utf-16, cp1252, ..."
        ) from None
    return copy


def read_csv(loading: Loading, path: Path) -> Raw:
    copy = as_utf8(loading.db, path, loading.options.encoding)
    return _read_delimited(loading, copy, path, _csv_options(loading.options))


def read_workbook(loading: Loading, path: Path) -> Raw:
    """A sheet takes the path of a CSV file, since it has the same titles, totals and numbers typed as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    db, options = loading.db, loading.options
    try:
        book = CalamineWorkbook.from_path(path)
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise PolytaskError(f"{path} has no sheet {options.sheet!r}. {suggest(options.sheet, names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([options.sheet] if options.sheet else names)]
    except CalamineError as error:
        raise PolytaskError(f"Cannot read {path}: {first_line(error)}. Save it again as xlsx or CSV.") from None
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    sheet = filled[0]
    if len(filled) > 1:
        sheet = next((sheet for sheet in filled if _names_a_column(sheet, loading.expected)), sheet)
        warn(
            f"{path} has the sheets {listing(s.name for s in filled)}. Reading {sheet.name!r}; data.sheet picks another."
        )
    copy = db.scratch / f"{db.fresh_name()}.txt"
    with copy.open("w", encoding="utf-8", newline="") as target:
        rows = sheet.to_python(skip_empty_area=False)
        csv.writer(target, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    raw = _read_delimited(loading, copy, path, _csv_options(options) | {"delim": ","})
    as_typed = r"regexp_replace(kept{}, '^(-?\d+\.\d+)e0$', '\1')"
    return replace(raw, original=lambda at: db.reader(f"SELECT {as_typed.format(at)} FROM {raw.relation}"))


def _names_a_column(sheet: Any, expected: Collection[str]) -> bool:
    return any(hits(list(map(_cell_text, row)), expected) for row in sheet.to_python(nrows=HEADER_WITHIN))


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):  # with an exponent, a real number can never pass for thousands
        return str(int(cell)) if cell.is_integer() else f"{cell!r}{'' if 'e' in repr(cell) else 'e0'}"
    return str(cell).replace("\r", "")


def _csv_options(options: ReadOptions) -> dict[str, Any]:
    given = {ALIASES.get(key, key): value for key, value in options.csv.items()}
    for key in given:
        if key not in CSV_OPTIONS:
            raise PolytaskError(f"Unknown key 'data.csv.{key}'. {suggest(key, CSV_OPTIONS)}")
    if given.get("delim") in ("\\t", "tab"):
        given["delim"] = "\t"
    delim, quote, skip = given.get("delim", ","), given.get("quote", ""), given.get("skip", 0)
    if not isinstance(delim, str) or not isinstance(quote, str) or len(delim) != 1 or len(quote) > 1:
        raise PolytaskError("data.csv.delim and data.csv.quote must be one character each.")
    if not isinstance(skip, int) or skip < 0 or not isinstance(given.get("header", True), int):
        raise PolytaskError("data.csv.skip takes a number of lines, and data.csv.header true or false.")
    if not isinstance(given.get("names") or [], list | tuple):
        raise PolytaskError("data.csv.names takes a list, such as [a,b,c].")
    return given


def _read_delimited(loading: Loading, copy: Path, path: Path, options: dict[str, Any]) -> Raw:
    db = loading.db
    with copy.open(encoding="utf-8") as text:
        head = list(islice(text, HEAD_LINES + options.get("skip", 0)))
    if head and head[0].count("\0") > len(head[0]) // 4:
        raise PolytaskError(f"{path} is not plain text. If it was saved as UTF-16, set data.encoding=utf-16-le.")
    names, quote = options.pop("names", None), options.get("quote", '"')
    header = options.pop("header", names is None)
    delim, skip = options.pop("delim", None), options.pop("skip", None)
    layout = find_layout(head, delim, quote, skip, header, loading.expected)
    if layout is None:
        raise PolytaskError(f"{path} is empty. Export the table again.")
    has_spare_names = not delim and len(layout.names) < len(names or ()) <= len(head[-1].split())
    if has_spare_names or (delim == " " and _is_padded(head[skip:])):
        start: int | None = next(at for at, line in enumerate(head) if at >= (skip or 0) and line.strip())
    else:
        start = aligned_header(head, layout, skip or 0, loading.expected) if header and not delim else None
    if start is not None:
        write_as_csv(copy, with_commas := copy.with_suffix(".csv"), start, loading.expected, path)
        copy.unlink()
        if skip is None and (titles := sum(bool(line.strip()) for line in head[:start])):
            _warn_of_titles(path, titles)
        as_csv = {"delim": ",", "skip": start, "names": names, "header": header}
        return _read_delimited(loading, with_commas, path, options | as_csv)
    if layout.titles:
        _warn_of_titles(path, layout.titles)
    found, under_it = read_header(loading, layout, as_list(options.get("nullstr")), options.get("comment"))
    names = named(found if names is None else [str(name) for name in names], str(path))
    table = _load(loading, copy, path, layout, names, options)
    copy.unlink()
    drop_header_rows(db, table, path, layout.names if header else names, under_it)
    drop_totals(db, table, path, len(names), loading.every_row)
    if loading.every_row:
        warn_of_empty_rows(db, table, path, len(names))
    empty_rows = np.empty(0, int) if loading.every_row else drop_empty_rows(db, table, len(names))

    def original(at: int) -> pa.RecordBatchReader:
        return db.reader(f"SELECT kept{at} FROM {table}")

    return Raw(
        table,
        names,
        original,
        layout.separator,
        empty_rows=empty_rows,
        unnamed=names[: unnamed_at_start(found)],
        header_rows=dict(zip(names, zip(*under_it, strict=True), strict=False)),
    )


def _is_padded(lines: Sequence[str]) -> bool:
    """Whether several spaces stand for one separator, and not for empty cells."""
    widths = {len(row) for row in csv.reader(lines, delimiter=" ") if any(row)}
    return len(widths) > 1 and sum("  " in line for line in lines) > len(lines) / 2


def _warn_of_titles(path: Path, lines: int) -> None:
    warn(f"{path}: skipped {count(lines, 'line')} above the header. data.csv.skip=N sets where it is.")


def _load(loading: Loading, copy: Path, path: Path, layout: Layout, names: list[str], options: dict[str, Any]) -> str:
    """A table of every line but the blank ones."""
    db, columns = loading.db, [f"c{index}" for index in range(len(names))]
    db.make_room(len(columns))
    rejects, lenient = db.fresh_name(), options.pop("ignore_errors", False)
    settings = {"quote": '"', "escape": options.get("quote", '"'), **options} | {
        "delim": layout.separator,
        "skip": layout.skip,
        "columns": dict.fromkeys(columns, "VARCHAR"),
        "parallel": not options.get("null_padding"),
        "rejects_table": rejects,
        "rejects_scan": db.fresh_name(),
    }
    if len(columns) == 1:  # or DuckDB could not tell a blank line from "", the row of one empty cell
        settings.setdefault("nullstr", "\x01")
    is_blank = "false"
    if len(columns) == 1 or options.get("null_padding"):  # a line of spaces then fills the first cell
        is_blank = " AND ".join(["coalesce(c0 <> '' AND trim(c0) = '', false)", *(f"{c} IS NULL" for c in columns[1:])])
    cells = [f"nullif(trim({column}), '') AS {column}" for column in columns]
    cells += [f"nullif(line.c{at}, '') AS kept{at}" for at, name in enumerate(names) if loading.keeps(name)]
    arguments = ", ".join(f"{key} = ?" for key in settings)
    lines = f"FROM read_csv(?, auto_detect = false, header = false, {arguments}) WHERE NOT ({is_blank})"
    table = db.create("TABLE", f"SELECT {', '.join(cells)} FROM ({lines}) AS line", str(copy), *settings.values())
    _report_broken_lines(loading, rejects, path, layout.separator, len(columns), lenient)
    return table


def _report_broken_lines(loading: Loading, rejects: str, path: Path, separator: str, width: int, lenient: bool) -> None:
    """A line of text without a separator is a note. Any other that does not fit the table is an error."""
    broken = loading.db.rows(
        f"SELECT DISTINCT line, trim(csv_line, chr(10) || ' '), error_type FROM {rejects} "
        "WHERE trim(csv_line, chr(10) || ' ' || ?) <> '' ORDER BY line",
        "\t".strip(separator) + ("" if loading.every_row else separator),
    )
    for line, text, kind in () if lenient else broken:
        if separator in text or "\n" in text:
            cause, fix = CAUSES.get(kind, ("too long a row", "data.csv.max_line_size raises the limit"))
            raise PolytaskError(
                f"{path}, line {line}, has {cause.format(width)}: {text[:80]!r}. Mend the line, or {fix}."
            )
    if broken:
        line, text, _ = broken[0]
        warn(f"{path}: skipped {count(len(broken), 'line')} outside the table, from line {line}: {text[:60]!r}.")
