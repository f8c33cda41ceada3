"""Counts what held-out rows share with training rows. `trains` and `held` mark rows among those of all files."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.core.text import EMPTY_ENDING
from polytask.tables.io.database import literal
from polytask.tables.labels.table import LabelTable
from polytask.tables.sources import Sources

# As `category_key` matches in all common cases: 7, 7.0 and 007 are one id, as are P1 and p1.
ID_KEY = f"regexp_replace(regexp_replace(lower(id), {literal(EMPTY_ENDING)}, ''), '^0+(\\d+)$', '\\1')"


class Overlap(NamedTuple):
    """Counts the held-out ids and their rows, and how many of each have an id that also trains."""

    ids: int
    rows: int
    shared_ids: int
    shared_rows: int


def overlap(sources: Sources, name: str, trains: np.ndarray, held: np.ndarray) -> Overlap:
    """Counts the shared ids. A file that lacks the column `name` has no ids. Some file must have it."""
    db, start, counts = sources.db, 0, []
    for table in (source.table for source in sources.all):
        rows = slice(start, start := start + table.rows)
        if name in table:
            sides = db.register(pa.table({"trains": trains[rows], "held": held[rows]}))
            counts.append(
                f"SELECT {table.read(name, 'text')} AS id, bool_or(trains) AS trains, count_if(held) AS held "
                f"FROM {table.relation} POSITIONAL JOIN {sides} GROUP BY {table.cell(name)}"
            )
    by_id = (
        f"SELECT bool_or(trains) AS is_shared, sum(held) AS size FROM ({' UNION ALL '.join(counts)}) "
        f"WHERE NOT is_missing(id) GROUP BY {ID_KEY} HAVING size > 0"
    )
    totals = db.row(f"SELECT count(*), sum(size), count_if(is_shared), sum(size) FILTER (is_shared) FROM ({by_id})")
    return Overlap(*(int(total or 0) for total in totals))


def rows_not_later(labels: LabelTable, trains: np.ndarray, held: np.ndarray) -> int:
    """Counts the held-out rows of a time split that are no later than the latest training row."""
    sides = labels.db.register(pa.table({"trains": trains, "held": held}))
    rows = f"{labels.relation} POSITIONAL JOIN {sides}"
    latest = labels.db.value(f"SELECT max(key) FROM {rows} WHERE trains")
    return int(labels.db.value(f"SELECT count(*) FROM {rows} WHERE held AND key <= ?", latest))
