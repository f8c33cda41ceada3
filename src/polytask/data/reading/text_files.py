"""CSV, TSV and workbooks into a table whose cells are all still text."""

import csv
import gzip
import math
import shutil
from itertools import islice
from pathlib import Path
from typing import Any

from polytask.core.errors import PolytaskError, count, first_line, listing, suggest, warn
from polytask.data.portable import fold
from polytask.data.reading.database import Database
from polytask.data.reading.layout import TOTALS, Layout, find_layout, is_units_row
from polytask.data.reading.raw import Raw, named
from polytask.data.spec import ReadOptions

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


def read_csv(db: Database, path: Path, options: ReadOptions) -> Raw:
    return _read_delimited(db, as_utf8(db, path, options.encoding), path, _csv_options(options))


def read_workbook(db: Database, path: Path, options: ReadOptions) -> Raw:
    """A sheet takes the path of a CSV file, since it has the same titles, totals and numbers typed as text."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        names = book.sheet_names
        if options.sheet is not None and options.sheet not in names:
            raise PolytaskError(f"{path} has no sheet {options.sheet!r}. {suggest(options.sheet, names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([options.sheet] if options.sheet else names)]
    except CalamineError as error:
        raise PolytaskError(f"Cannot read {path}: {first_line(error)}. Save it again as xlsx or CSV.") from None
    filled = [sheet for sheet in sheets if sheet.height] or sheets[:1]
    if len(filled) > 1:
        warn(f"{path} has the sheets {listing(s.name for s in filled)}. Reading the first; data.sheet picks another.")
    copy = db.scratch / f"{db.fresh_name()}.txt"
    with copy.open("w", encoding="utf-8", newline="") as target:
        rows = filled[0].to_python(skip_empty_area=False)
        csv.writer(target, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return _read_delimited(db, copy, path, _csv_options(options) | {"delim": ","})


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
    if len(str(given.get("delim", ","))) != 1 or len(str(given.get("quote", ""))) > 1:
        raise PolytaskError("data.csv.delim and data.csv.quote must be one character each.")
    if not isinstance(given.get("skip", 0), int) or not isinstance(given.get("header", True), int):
        raise PolytaskError("data.csv.skip takes a number of lines, and data.csv.header true or false.")
    return given


def _read_delimited(db: Database, copy: Path, path: Path, options: dict[str, Any]) -> Raw:
    with copy.open(encoding="utf-8") as text:
        head = list(islice(text, HEAD_LINES + options.get("skip", 0)))
    if head and head[0].count("\0") > len(head[0]) // 4:
        raise PolytaskError(f"{path} is not plain text. If it was saved as UTF-16, set data.encoding=utf-16-le.")
    names, quote = options.pop("names", None), options.get("quote", '"')
    header = options.pop("header", names is None)
    layout = find_layout(head, options.pop("delim", None), quote, options.pop("skip", None), header)
    if layout is None:
        raise PolytaskError(f"{path} is empty. Export the table again.")
    if layout.titles:
        warn(f"{path}: skipped {count(layout.titles, 'line')} above the header. data.csv.skip=N sets where it is.")
    names = layout.names if names is None else [str(name) for name in names]
    named(names, str(path))
    table = _load(db, copy, path, layout, len(names), options)
    copy.unlink()
    _drop_rows_that_are_not_data(db, table, path, names)
    return Raw(table, names, layout.separator)


def _load(db: Database, copy: Path, path: Path, layout: Layout, width: int, options: dict[str, Any]) -> str:
    columns = [f"c{index}" for index in range(width)]
    db.make_room(width)
    rejects, scans = db.fresh_name(), db.fresh_name()
    lenient = options.pop("ignore_errors", False)
    settings = {"quote": '"', "escape": options.get("quote", '"'), **options} | {
        "delim": layout.separator,
        "skip": layout.skip,
        "columns": dict.fromkeys(columns, "VARCHAR"),
        "parallel": not options.get("null_padding"),
        "rejects_table": rejects,
        "rejects_scan": scans,
    }
    cells = ", ".join(f"nullif(trim({column}), '') AS {column}" for column in columns)
    arguments = ", ".join(f"{key} = ?" for key in settings)
    source = f"read_csv(?, auto_detect = false, header = false, {arguments})"
    table = db.create(
        "TABLE",
        f"FROM (SELECT {cells} FROM {source}) WHERE coalesce({', '.join(columns)}) IS NOT NULL",
        str(copy),
        *settings.values(),
    )
    broken = db.rows(
        f"SELECT DISTINCT line, trim(csv_line, chr(10) || chr(9) || ' '), error_type FROM {rejects} "
        "WHERE trim(csv_line, chr(10) || chr(9) || ' ' || ?) <> '' ORDER BY line",
        layout.separator,
    )
    notes = [row for row in broken if lenient or (layout.separator not in row[1] and "\n" not in row[1])]
    if len(notes) < len(broken):
        line, text, kind = next(row for row in broken if layout.separator in row[1] or "\n" in row[1])
        cause, fix = {
            "MISSING COLUMNS": (
                f"fewer cells than the header's {width}",
                "data.csv.null_padding=true fills it",
            ),
            "TOO MANY COLUMNS": (
                f"more cells than the header's {width}",
                "data.csv.delim and data.csv.skip set the layout",
            ),
            "UNQUOTED VALUE": (
                "a quote that does not close",
                "data.csv.quote and data.csv.escape set the quoting",
            ),
        }.get(kind, ("too long a row", "data.csv.max_line_size raises the limit"))
        raise PolytaskError(f"{path}, line {line}, has {cause}: {text[:80]!r}. Mend the line, or {fix}.")
    if notes:
        warn(
            f"{path}: skipped {count(len(notes), 'line')} outside the table, from line {notes[0][0]}: {notes[0][1][:60]!r}."
        )
    return table


def _drop_rows_that_are_not_data(db: Database, table: str, path: Path, names: list[str]) -> None:
    head = db.rows(f"FROM {table} LIMIT 100")
    if head and is_units_row(head[0], head[1:]):
        warn(f"{path}: skipped the row under the header, which holds units or notes, not values.")
        db.execute(f"DELETE FROM {table} WHERE rowid = 0")
    if len(names) > 1:
        first = names[:8]
        same = " AND ".join(f"coalesce(c{index}, '') = ?" for index in range(len(first)))
        if repeats := db.rows(f"DELETE FROM {table} WHERE {same}", *first)[0][0]:
            warn(f"{path}: skipped {count(repeats, 'repeat')} of the header.")
    tail = db.rows(f"SELECT rowid, * FROM {table} WHERE rowid > (SELECT max(rowid) - 3 FROM {table}) AND rowid > 1")
    for position, *row in tail:
        if _is_total(db, table, position, row):
            warn(f"{path}: skipped the row of totals at the end.")
            db.execute(f"DELETE FROM {table} WHERE rowid = {position}")


def _is_total(db: Database, table: str, position: int, row: list[str | None]) -> bool:
    """It starts with a word such as Total that no other row has there, and has a gap or a column's sum."""
    at, word = next((index, cell) for index, cell in enumerate(row) if cell)
    if not TOTALS.fullmatch(fold(word)) or db.rows(f"SELECT count(*) FROM {table} WHERE c{at} = ?", word)[0][0] > 1:
        return False
    halves = ", ".join(
        f"sum(as_point_number(c{index})) FILTER (rowid <= {position}) / sum(as_point_number(c{index})) FILTER (rowid = {position})"
        for index in range(min(len(row), 20))
    )
    ratios = db.rows(f"SELECT {halves} FROM {table}")[0]
    return None in row or any(ratio and math.isclose(ratio, 2, rel_tol=1e-3) for ratio in ratios)
