"""Which categories of a column get a slot of their own. DuckDB counts; only those that may be kept reach Python."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from polytask.core.errors import count, warn
from polytask.data.cells import look_alike_codes, warn_of_spellings
from polytask.data.io.database import Database
from polytask.data.portable import key_for, list_items
from polytask.data.roles import ID_ROWS, Column
from polytask.data.spec import TableSpec

MAX_ITEMS = 64  # of a list in one row
MANY = 100  # categories, past which one must be seen twice
VERY_MANY = 100_000  # and five times


def fit_vocabulary(
    db: Database, query: str, column: Column, is_list: bool, spec: TableSpec, keeps_constant: bool = False
) -> dict[str, Any] | str:
    """A feature's fitted fields, or why it is useless. `query` gives each text `v` and its rows `n`."""
    counts = db.create("TABLE", query)
    totals = "count(*), count(v), coalesce(sum(n) FILTER (v IS NOT NULL), 0)"
    values, texts, filled = db.rows(f"SELECT {totals} FROM {counts}")[0]
    if values < 2 and not keeps_constant:
        return "constant" if texts else "empty"
    if column.role == "categorical" and not column.forced and filled >= ID_ROWS and texts > 0.9 * filled:
        return "row id or free text"
    often = f"WHERE n >= {spec.min_count or 5} ORDER BY n DESC, v LIMIT {spec.max_categories + VERY_MANY}"
    chosen = f"FROM {counts} {often if values > VERY_MANY and not is_list else 'ORDER BY v'}"

    def cells() -> Iterator[tuple[list[Any], int]]:
        """Each distinct cell's categories, and its rows."""
        for chunk in db.chunks(chosen, 100_000):
            for text, rows in zip(chunk["v"].to_pylist(), chunk["n"].to_pylist(), strict=True):
                yield list_items(text, column.separator, column.printed) if is_list else [text], rows

    spellings = list({text for cell, _ in cells() for text in cell})
    codes = bool(look_alike_codes(spellings)) if column.codes is None else column.codes
    key = key_for(column.verbatim, codes)
    warn_of_spellings(column.name, spellings, key)
    keys, lengths = _count(cells(), {text: key(text) for text in spellings}, is_list)
    db.execute(f"DROP TABLE {counts}")
    if cut := sum(rows for length, rows in lengths.items() if length > MAX_ITEMS):
        warn(
            f"Column {column.name!r} has lists of up to {max(lengths):,} items. The model takes the first {MAX_ITEMS}, "
            f"which cuts {count(cut, 'training row')} short. Put the items that matter most first."
        )
    items = min(max(1, *lengths), MAX_ITEMS) if is_list else 0
    size = values if values > VERY_MANY and not is_list else len(keys)
    least = spec.min_count or (5 if size > VERY_MANY else 2 if size > MANY else 1)
    kept = sorted((key for key, rows in keys.items() if rows >= least), key=lambda key: (-keys[key], key or ""))
    buckets = min(spec.hash_buckets, 4 * (size - spec.max_categories)) if len(kept) > spec.max_categories else 0
    return {"categories": tuple(kept[: spec.max_categories]), "buckets": buckets, "items": items, "codes": codes}


def _count(
    cells: Iterable[tuple[list[Any], int]], key_of: Mapping[Any, str | None], is_list: bool
) -> tuple[Counter[str | None], Counter[int]]:
    """The rows of each category, and of each length of list. An empty cell is a category, but no item of a list."""
    keys: Counter[str | None] = Counter()
    lengths: Counter[int] = Counter([0])
    for cell, rows in cells:
        own = {key for text in cell if (key := key_of[text]) or not is_list}
        lengths[len(own)] += rows
        for key in own:
            keys[key] += rows
    return keys, lengths
