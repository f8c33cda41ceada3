"""Which categories of a column get a slot of their own. DuckDB counts; only those that may be kept reach Python."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from polytask.core.errors import warn
from polytask.data.portable import category_key, list_items
from polytask.data.reading.database import Database
from polytask.data.roles import ID_ROWS, Column
from polytask.data.spec import TableSpec

MAX_ITEMS = 64  # of a list in one row
MANY = 100  # categories, past which one must be seen twice
VERY_MANY = 100_000  # and five times

Counts = Iterable[tuple[str | None, int]]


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
    items = 0
    if is_list:
        keys, items = _items(_rows(db, f"FROM {counts}"), column)
    elif values > VERY_MANY:
        often = f"n >= {spec.min_count or 5} ORDER BY n DESC, v LIMIT {spec.max_categories + VERY_MANY}"
        keys = _keys(_rows(db, f"FROM {counts} WHERE {often}"), column)
    else:
        keys = _keys(_rows(db, f"FROM {counts} ORDER BY v"), column)
    db.execute(f"DROP TABLE {counts}")
    size = values if values > VERY_MANY and not is_list else len(keys)
    least = spec.min_count or (5 if size > VERY_MANY else 2 if size > MANY else 1)
    kept = sorted((key for key, rows in keys.items() if rows >= least), key=lambda key: (-keys[key], key or ""))
    buckets = min(spec.hash_buckets, 4 * (size - spec.max_categories)) if len(kept) > spec.max_categories else 0
    return {"categories": tuple(kept[: spec.max_categories]), "buckets": buckets, "items": items}


def _rows(db: Database, query: str) -> Iterator[tuple[str | None, int]]:
    for chunk in db.chunks(query, 100_000):
        yield from zip(chunk["v"].to_pylist(), chunk["n"].to_pylist(), strict=True)


def _items(counts: Counts, column: Column) -> tuple[Counter[str | None], int]:
    totals: Counter[str | None] = Counter()
    longest = 1
    for text, rows in counts:
        keys = list_items(text, column.separator, column.verbatim)
        totals.update(dict.fromkeys(keys, rows))
        longest = max(longest, len(keys))
    return totals, min(longest, MAX_ITEMS)


def _keys(counts: Counts, column: Column) -> Counter[str | None]:
    totals: Counter[str | None] = Counter()
    spellings: dict[str | None, str | None] = {}
    merged = []
    for text, rows in counts:
        totals[key := category_key(text, column.verbatim)] += rows
        if spellings.setdefault(key, text) != text and key is not None:
            merged.append(sorted([str(spellings[key]), str(text)]))
    if merged:
        warn(
            f"Column {column.name!r} spells some categories in several ways, such as {min(merged)[0]!r} and "
            f"{min(merged)[1]!r}. Each counts as one; data.verbatim=[{column.name}] keeps them apart."
        )
    return totals
