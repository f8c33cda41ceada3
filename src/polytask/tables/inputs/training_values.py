"""Counts a feature's values in the training rows, for its role to learn from."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.base import role_named
from polytask.columns.encoding import whole_column
from polytask.core.features import Feature
from polytask.tables.cells import from_arrow, to_arrow
from polytask.tables.io.database import Database
from polytask.tables.spec import TRAIN

SAMPLE = 500_000  # rows
CELLS_AT_ONCE = 10_000_000
FEW_ROWS = 5000
CHUNK = 100_000  # distinct values that are fetched at a time


class TrainingTable:
    """Copies the training rows of a relation into a table, until it is closed."""

    def __init__(self, db: Database, relation: str, parts: np.ndarray) -> None:
        trains = db.register(pa.table({"trains": parts == TRAIN}))
        self.db = db
        self.name = name = db.create("TABLE", f"FROM {relation} POSITIONAL JOIN {trains} WHERE trains")
        self.rows: int = db.value(f"SELECT count(*) FROM {name}")
        types = db.types_in(name)
        self._numeric = [cell for cell, kind in types.items() if kind == "DOUBLE"]
        self.is_small = self.rows <= SAMPLE and self.rows * len(self._numeric) <= CELLS_AT_ONCE
        self.few_texts = [cell for cell, kind in types.items() if kind == "VARCHAR" and self.rows <= FEW_ROWS]

    @cached_property
    def numbers(self) -> pa.Table:
        """Fetches all its columns of numbers at once, since a query for each takes as long as the table is wide."""
        return self.db.arrow(f"SELECT {', '.join(self._numeric)} FROM {self.name}")

    @cached_property
    def texts(self) -> pa.Table:
        """Likewise fetches its columns of text, if it is short."""
        return self.db.arrow(f"SELECT {', '.join(self.few_texts)} FROM {self.name}")

    def close(self) -> None:
        self.db.execute(f"DROP TABLE {self.name}")


class CountedValues:
    """Implements `polytask.columns.TrainingValues` for the feature whose column is `cell` in `training`."""

    def __init__(self, training: TrainingTable, cell: str, feature: Feature) -> None:
        self.db, self.table, self.rows, self.cell = training.db, training.name, training.rows, cell
        self.training = training
        self.role, self.part = role_named(feature.role), feature.part

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        if self.role.cell_type == "number" and self.role.split is whole_column and self.training.is_small:
            return np.unique(self.training.numbers[self.cell].to_numpy(), return_counts=True)
        stride = -(-self.rows // SAMPLE)
        counted = self.db.arrow(self._counting(f"hash(rowid) % {stride} = 0" if stride > 1 else "true"))
        if stride > 1 and len(counted) < 3:
            counted = self.db.arrow(self._counting("true"))
        return counted["v"].to_numpy(), counted["n"].to_numpy()

    def some(self, count: int) -> list[Any]:
        filled = f"SELECT {self.cell} FROM {self.table} WHERE {self.cell} IS NOT NULL"
        cells = self.db.column(f"{filled} ORDER BY hash(rowid) LIMIT {count}")
        if not pa.types.is_nested(cells.type):
            return list(cells.to_pylist())
        values, positions = from_arrow(cells, "text")
        return [values[at] for at in positions]

    def totals(self) -> tuple[int, int, int]:
        return self._totals

    def each(self, min_rows: int = 1, most: int | None = None) -> Iterator[tuple[Any, int]]:
        if (few := self._few) is not None:
            kept = sorted(few.items(), key=lambda pair: (-pair[1] if most else 0, pair[0] is None, pair[0]))
            yield from [pair for pair in kept if pair[1] >= min_rows][:most]
            return
        order = "v" if most is None else f"n DESC, v LIMIT {most}"
        for chunk in self.db.chunks(f"FROM {self._counts} WHERE n >= {min_rows} ORDER BY {order}", CHUNK):
            yield from zip(chunk["v"].to_pylist(), chunk["n"].to_pylist(), strict=True)

    def close(self) -> None:
        if "_counts" in vars(self):
            self.db.execute(f"DROP TABLE {self._counts}")

    @cached_property
    def _few(self) -> Counter[str | None] | None:
        """Counts a short column of text without a query."""
        is_few = self.role.split is whole_column and self.cell in self.training.few_texts
        return Counter(self.training.texts[self.cell].to_pylist()) if is_few else None

    @cached_property
    def _counts(self) -> str:
        return self.db.create("TABLE", self._counting("true"))

    @cached_property
    def _totals(self) -> Any:
        if (few := self._few) is not None:
            return len(few), len(few) - (None in few), self.rows - few[None]
        totals = "count(*), count(v), coalesce(sum(n) FILTER (v IS NOT NULL), 0)"
        return self.db.row(f"SELECT {totals} FROM {self._counts}")

    def _counting(self, where: str) -> str:
        """Returns SQL for each value `v` and its rows `n`. A column's part is worked out from its distinct values."""
        of_column = f"SELECT {self.cell} AS v, count(*) AS n FROM {self.table} WHERE {where} GROUP BY v"
        if self.role.split is whole_column:
            return of_column
        pieces = []
        for chunk in self.db.chunks(of_column, CHUNK):
            part = self.role.split(from_arrow(chunk["v"], self.role.cell_type), self.part)
            pieces.append(pa.table({"v": to_arrow(part), "n": chunk["n"]}).group_by("v").aggregate([("n", "sum")]))
        return f"SELECT v, sum(n_sum)::BIGINT AS n FROM {self.db.register(pa.concat_tables(pieces))} GROUP BY v"
