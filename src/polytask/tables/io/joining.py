"""Joins side tables, such as those of users and items, to a table. No row is added, dropped or moved."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from polytask.columns.encoding import CellType
from polytask.columns.fitting import Span
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.spellings import are_cased_ids
from polytask.core.text import Key, Lookup
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.profile import Profile
from polytask.tables.io.raw import Loading
from polytask.tables.io.table import Table, find_column


class Side(NamedTuple):
    """Holds a table with at most one row for each value of its `key` column."""

    table: Table
    key: str
    matching: Key | None = None  # of the whole table's keys, if this has only some of its rows

    @classmethod
    def read(cls, loading: Loading, source: Any, key: str, conventions: Conventions, title: str = "") -> "Side":
        table = Table(loading, source, conventions, prefix=f"{loading.db.fresh_name()}_", title=title)
        side = cls(table, find_column([table], key, "`key` of data.join"))
        cell = table.read(side.key, "text")
        repeated = (
            f"SELECT {cell}, count(*) FROM {table.relation} WHERE {cell} IS NOT NULL GROUP BY 1 HAVING count(*) > 1"
        )
        if found := table.db.rows(f"{repeated} ORDER BY 1 LIMIT 1"):
            text, rows = found[0]
            raise PolytaskError(
                f"{table.title} has {rows:,} rows for {side.key} {text!r}, and a join takes one. "
                "Keep one row for each key, such as the latest."
            )
        return side

    @property
    def columns(self) -> list[str]:
        return [name for name in self.table.names if name != self.key]

    def lookup(self, keys: Sequence[str]) -> Lookup:
        """Indexes its `keys`. Only they decide how loosely a key is matched, and never the rows that ask for them."""
        if self.matching:
            return Lookup(list(map(self.matching, keys)), self.matching)
        return Lookup.of_names(keys, self.is_cased(keys))

    def is_cased(self, keys: Sequence[str]) -> bool:
        return self.table.conventions.rules.keeps_case and are_cased_ids(keys)


def joined(table: Table, side: Side, names: Sequence[str]) -> Table:
    """Adds those of the side's columns `names` that `table` lacks. They are empty where a key finds no row."""
    if not (names := [name for name in names if name not in table]):
        return table
    db, key = table.db, table.read(find_column([table], side.key, "`key` of data.join"), "text")
    texts, rows = db.arrow(f"SELECT {key}, count(*) FROM {table.relation} GROUP BY 1").columns
    side_keys = db.column(f"SELECT {side.table.read(side.key, 'text')} FROM {side.table.relation}")
    has_key = np.flatnonzero(side_keys.is_valid().to_numpy())
    lookup = side.lookup(side_keys.drop_null().to_pylist())
    side_rows = np.append(-1, has_key)[np.array(list(map(lookup.slot, texts.to_pylist())), np.int64)]
    warn_of_unmatched(side.table.title, side.key, texts.to_pylist(), rows.to_numpy(), side_rows)

    matches = db.register(pa.table({"key": texts, "side_row": side_rows}))
    cells = ", ".join(side.table.loaded(name)[0] for name in names)
    db.make_room(len(table.names) + len(names))
    looked_up = db.create(
        "TABLE",
        f"SELECT {cells} FROM (SELECT row_number() OVER () AS row, {key} AS key FROM {table.relation}) "
        f"LEFT JOIN {matches} USING (key) "
        f"LEFT JOIN (SELECT row_number() OVER () - 1 AS side_row, {cells} FROM {side.table.relation}) USING (side_row) "
        "ORDER BY row",
    )
    return JoinedTable(table, side.table, names, looked_up)


def warn_of_unmatched(title: str, key: str, texts: Sequence[str | None], rows: np.ndarray, found: np.ndarray) -> None:
    """Takes a table's distinct keys: their `texts`, their numbers of `rows`, and their rows in the side table or -1."""
    if unmatched := int(rows[found < 0].sum()):
        examples = sorted(filter(None, compress(texts, found < 0))) or ["an empty cell"]
        warn(
            f"{title} has no row for the {key} of {count(unmatched, 'row')} of {rows.sum():,} "
            f"({listing(examples, 3)}). Its columns are missing there."
        )


class JoinedTable(Table):
    """Adds columns to the rows of `main`. The table that a column comes from reads it, in its own spelling."""

    def __init__(self, main: Table, side: Table, names: Sequence[str], looked_up: str) -> None:
        """`looked_up` is the relation with the side's cells for each row."""
        vars(self).update(vars(main))
        self._main, self._side, self._mapped = main, side, {}
        self.names = [*main.names, *names]
        self._positions = main._positions | {self._key(name): at for at, name in enumerate(names, len(main.names))}
        self.relation = self.extended = self.db.create("VIEW", f"FROM {main.relation} POSITIONAL JOIN {looked_up}")

    def holder(self, name: str) -> Table:
        return self._main.holder(name) if name in self._main else self._side

    def original(self, name: str) -> pa.RecordBatchReader:
        if name not in self._main:
            raise PolytaskError(
                f"Column {name!r} comes from a join, and only the input's own can be kept. Keep its key."
            )
        return self._main.original(name)

    def profile(self, name: str) -> Profile | None:
        return self.holder(name).profile(name)

    def read(self, name: str, cell_type: CellType, refusal: str | None = None) -> str:
        return self.holder(name).read(name, cell_type, refusal)

    def span(self, name: str) -> Span:
        return self.holder(name).span(name)
