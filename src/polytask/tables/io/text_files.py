"""Loads delimited text, such as CSV and TSV, into a table whose cells are all still text."""

import csv
import gzip
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError, count, suggest, warn
from polytask.tables.io.aligned import aligned_header, write_as_csv
from polytask.tables.io.database import Database
from polytask.tables.io.grid import read_grid, warn_of_titles
from polytask.tables.io.layout import Layout, find_layout
from polytask.tables.io.raw import Loading, Raw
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
    """Makes a scratch copy of a text file: unpacked, in UTF-8, with one kind of line end."""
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
    return _read_delimited(loading, copy, path, csv_options(loading.options))


def csv_options(options: ReadOptions) -> dict[str, Any]:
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
    return {"header": given.get("names") is None} | given


def _read_delimited(loading: Loading, copy: Path, path: Path, options: dict[str, Any]) -> Raw:
    """Reads `copy`, and names `path` in messages."""
    header, names, delim, skip = options["header"], options.get("names"), options.get("delim"), options.get("skip")
    with copy.open(encoding="utf-8") as text:
        head = list(islice(text, HEAD_LINES + (skip or 0)))
    if head and head[0].count("\0") > len(head[0]) // 4:
        raise PolytaskError(f"{path} is not plain text. If it was saved as UTF-16, set data.encoding=utf-16-le.")
    layout = find_layout(head, delim, options.get("quote", '"'), skip, header, loading.expected)
    if layout is None:
        raise PolytaskError(f"{path} is empty. Export the table again.")
    has_spare_names = not delim and len(layout.names) < len(names or ()) <= len(head[-1].split())
    if has_spare_names or (delim == " " and _is_padded(head[skip:])):
        start: int | None = next(at for at, line in enumerate(head) if at >= (skip or 0) and line.strip())
    else:
        start = aligned_header(head, layout, skip or 0, loading.expected) if header and not delim else None
    if start is None:
        return read_grid(loading, path, layout, options, partial(_load, loading, copy, path, layout, options))
    write_as_csv(copy, with_commas := copy.with_suffix(".csv"), start, loading.expected, path)
    copy.unlink()
    if skip is None:
        warn_of_titles(path, sum(bool(line.strip()) for line in head[:start]))
    return _read_delimited(loading, with_commas, path, options | {"delim": ",", "skip": start})


def _is_padded(lines: Sequence[str]) -> bool:
    """Tells whether several spaces stand for one separator, and not for empty cells."""
    widths = {len(row) for row in csv.reader(lines, delimiter=" ") if any(row)}
    return len(widths) > 1 and sum("  " in line for line in lines) > len(lines) / 2


def _load(loading: Loading, copy: Path, path: Path, layout: Layout, options: dict[str, Any], names: list[str]) -> str:
    """Makes a table of every line but the blank ones."""
    db, columns = loading.db, [f"c{index}" for index in range(len(names))]
    rejects, lenient = db.fresh_name(), options.get("ignore_errors", False)
    options = {key: value for key, value in options.items() if key not in ("header", "names", "ignore_errors")}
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
        is_blank = " AND ".join(
            ["coalesce(c0 <> '' AND trim(c0) = '', false)", *(f"{cell} IS NULL" for cell in columns[1:])]
        )
    cells = [f"trim({column}) AS {column}" for column in columns]
    cells += [f"line.c{at} AS kept{at}" for at, name in enumerate(names) if loading.keeps(name)]
    arguments = ", ".join(f"{key} = ?" for key in settings)
    lines = f"FROM read_csv(?, auto_detect = false, header = false, {arguments}) WHERE NOT ({is_blank})"
    trimmed = f"SELECT {', '.join(cells)} FROM ({lines}) AS line"  # apart, or `nullif` would trim each cell twice
    table = db.create("TABLE", f"SELECT nullif(COLUMNS(*), '') FROM ({trimmed})", str(copy), *settings.values())
    copy.unlink()
    _report_broken_lines(loading, rejects, path, layout.separator, len(columns), lenient)
    return table


def _report_broken_lines(loading: Loading, rejects: str, path: Path, separator: str, width: int, lenient: bool) -> None:
    """Warns of a line of text without a separator, which is a note. Raises for any other that does not fit."""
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
