"""Warns of wild values and codes for "not measured", in inputs and labels."""

from collections.abc import Callable, Mapping

import numpy as np

from polytask.columns.outliers import Distribution, suspect, without_rounding
from polytask.core.errors import count, listing, warn
from polytask.tables.io.database import Database

SAMPLE_CELLS = 5_000_000


def warn_of_suspects(
    db: Database, table: str, columns: Mapping[str, str], noun: str, where: Callable[[int], str]
) -> None:
    """Checks a sample and the extremes of `columns`, which maps the user's names to those in `table`."""
    if not columns:
        return
    cells = list(columns.values())
    rows = db.value(f"SELECT count(*) FROM {table}")
    stride = -(-rows // max(SAMPLE_CELLS // len(cells), 1000))
    query = f"SELECT {', '.join(cells)} FROM {table} WHERE hash(rowid) % {stride} = 0"
    for extreme in ("min", "max") if stride > 1 else ():
        query += f" UNION ALL SELECT {', '.join(f'{extreme}({cell})' for cell in cells)} FROM {table}"
    found: dict[float, list[str]] = {}
    for name, sample in zip(columns, db.arrow(query).columns, strict=True):
        numbers = Distribution.of(*np.unique(sample.to_numpy(), return_counts=True))
        if len(numbers.values) and (value := suspect(without_rounding(numbers))) is not None:
            found.setdefault(value, []).append(name)

    def describe(value: float, names: list[str]) -> str:
        first, times = db.row(f"SELECT min(rowid), count(*) FROM {table} WHERE {columns[names[0]]} = ?", value)
        also = f" (and in {listing(map(repr, names[1:]), 3)})" if names[1:] else ""
        return f"{value:.15g} in {noun} {names[0]!r}{also}: {count(times, 'row')}, from {where(first)}"

    if ranked := sorted(found.items(), key=lambda pair: -len(pair[1])):
        shown = "; ".join(describe(*pair) for pair in ranked[:3])
        more = f"; and {count(len(ranked) - 3, 'more such value')}" if len(ranked) > 3 else ""
        values = ",".join(f"{value:.15g}" for value, _ in ranked[:3])
        warn(
            f'Far from all other values: {shown}{more}. Mend a mistake; for a code that means "not measured", set data.missing=[{values}].'
        )
