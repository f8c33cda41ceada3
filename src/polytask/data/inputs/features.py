"""Fitting the features on the training rows. DuckDB counts their values, and their roles learn from the counts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.base import Feature, FitOptions, UselessFeatureError, input_owners, role_named
from polytask.columns.encoding import whole_column
from polytask.core.errors import PolytaskError
from polytask.data.inputs.roles import InputColumn
from polytask.data.inputs.typed_cells import from_arrow, to_arrow
from polytask.data.io.database import Database
from polytask.data.spec import TableSpec

SAMPLE = 500_000  # rows
CHUNK = 100_000  # distinct values that are fetched at a time


class CountedValues:
    """A `polytask.columns.TrainingValues`, for the feature whose column is `cell` in `table`."""

    def __init__(self, db: Database, table: str, rows: int, cell: str, feature: Feature) -> None:
        self.db, self.table, self.rows, self.cell = db, table, rows, cell
        self.role, self.part = role_named(feature.role), feature.part

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        stride = -(-self.rows // SAMPLE)
        counted = self.db.arrow(self._counting(f"hash(rowid) % {stride} = 0" if stride > 1 else "true"))
        if stride > 1 and len(counted) < 3:
            counted = self.db.arrow(self._counting("true"))
        return counted["v"].to_numpy(), counted["n"].to_numpy()

    def totals(self) -> tuple[int, int, int]:
        return self._totals

    def each(self, min_rows: int = 1, most: int | None = None) -> Iterator[tuple[Any, int]]:
        order = "v" if most is None else f"n DESC, v LIMIT {most}"
        for chunk in self.db.chunks(f"FROM {self._counts} WHERE n >= {min_rows} ORDER BY {order}", CHUNK):
            yield from zip(chunk["v"].to_pylist(), chunk["n"].to_pylist(), strict=True)

    def close(self) -> None:
        if "_counts" in vars(self):
            self.db.execute(f"DROP TABLE {self._counts}")

    @cached_property
    def _counts(self) -> str:
        return self.db.create("TABLE", self._counting("true"))

    @cached_property
    def _totals(self) -> Any:
        totals = "count(*), count(v), coalesce(sum(n) FILTER (v IS NOT NULL), 0)"
        return self.db.rows(f"SELECT {totals} FROM {self._counts}")[0]

    def _counting(self, where: str) -> str:
        """SQL for each value `v` and its rows `n`. A part of a column is worked out from the column's distinct values."""
        of_column = f"SELECT {self.cell} AS v, count(*) AS n FROM {self.table} WHERE {where} GROUP BY v"
        if self.role.split is whole_column:
            return of_column
        pieces = []
        for chunk in self.db.chunks(of_column, CHUNK):
            part = self.role.split(from_arrow(chunk["v"], self.role.cell_type), self.part)
            pieces.append(pa.table({"v": to_arrow(part), "n": chunk["n"]}).group_by("v").aggregate([("n", "sum")]))
        return f"SELECT v, sum(n_sum)::BIGINT AS n FROM {self.db.register(pa.concat_tables(pieces))} GROUP BY v"


def fit_features(
    db: Database, table: str, columns: Sequence[InputColumn], spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """Fit on `table`, whose x0, x1, ... are `columns`. Also says which columns carry nothing, and why."""
    owners, rows = input_owners(), _rows_in(db, table)
    features, reasons = [], {}
    for index, column in enumerate(columns):
        options = replace(_options(spec), forced=column.forced)
        for feature in column.unfitted_features():
            with closing(CountedValues(db, table, rows, f"x{index}", feature)) as values:
                try:
                    features.append(owners[feature.input].fit(feature, values, options))
                except UselessFeatureError as reason:
                    reasons[column.name] = str(reason)
    used = {feature.column for feature in features}
    return features, {name: reason for name, reason in reasons.items() if name not in used}


def extend_features(db: Database, table: str, features: Sequence[Feature], spec: TableSpec) -> list[Feature]:
    """Fitted features, with what is new in `table`, whose x0, x1, ... are their columns."""
    owners, rows, extended = input_owners(), _rows_in(db, table), []
    cells = {name: f"x{index}" for index, name in enumerate(dict.fromkeys(feature.column for feature in features))}
    for feature in features:
        with closing(CountedValues(db, table, rows, cells[feature.column], feature)) as values:
            extended.append(owners[feature.input].extend(feature, values, _options(spec)))
    return extended


def fit_pixels(
    db: Database, table: str, columns: Sequence[InputColumn], spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """All stay, constant ones too, and share one scale."""
    if len(columns) != math.prod(spec.image):
        raise PolytaskError(
            f"data.image={list(spec.image)} has {math.prod(spec.image):,} pixels, and the table has {len(columns):,} "
            "inputs. Put all other columns in data.drop."
        )
    largest = max(each or 0 for each in db.rows(f"SELECT max(abs(COLUMNS('^x'))) FROM {table}")[0][: len(columns)])
    pixel = Feature(column="", role="numeric", part="value", input="numeric", scale=largest / 3 or 1.0)
    return [pixel.replace(column=column.name) for column in columns], {}


def _rows_in(db: Database, table: str) -> int:
    return int(db.rows(f"SELECT count(*) FROM {table}")[0][0])


def _options(spec: TableSpec) -> FitOptions:
    return FitOptions(
        min_count=spec.min_count,
        max_categories=spec.max_categories,
        hash_buckets=spec.hash_buckets,
        format1=spec.format1,
    )
