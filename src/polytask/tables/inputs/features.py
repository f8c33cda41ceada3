"""Fitting the features on the training rows. DuckDB counts their values, and their roles learn from the counts."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.columns.base import FitOptions, UselessFeatureError, input_owners, role_named
from polytask.columns.encoding import whole_column
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.tables.inputs.roles import InputColumn
from polytask.tables.inputs.typed_cells import from_arrow, to_arrow
from polytask.tables.io.database import Database
from polytask.tables.spec import TableSpec

SAMPLE = 500_000  # rows
CELLS_AT_ONCE = 10_000_000
CHUNK = 100_000  # distinct values that are fetched at a time
VOCABULARY = ("categories", "buckets", "codes", "cased", "verbatim")  # the fields that give each category its slot


class TrainingTable:
    def __init__(self, db: Database, name: str) -> None:
        self.db, self.name = db, name
        self.rows: int = db.value(f"SELECT count(*) FROM {name}")
        self._numeric = [cell for cell, kind in db.types_in(name).items() if kind == "DOUBLE"]
        self.is_small = self.rows <= SAMPLE and self.rows * len(self._numeric) <= CELLS_AT_ONCE

    @cached_property
    def numbers(self) -> pa.Table:
        """All its columns of numbers: a query for each takes as long as the table is wide."""
        return self.db.arrow(f"SELECT {', '.join(self._numeric)} FROM {self.name}")


class CountedValues:
    """A `polytask.columns.TrainingValues`, for the feature whose column is `cell` in `training`."""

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
        return [cell for (cell,) in self.db.rows(f"{filled} ORDER BY hash(rowid) LIMIT {count}")]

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
        return self.db.row(f"SELECT {totals} FROM {self._counts}")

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
    owners, training = input_owners(), TrainingTable(db, table)
    cells = {column.name: f"x{index}" for index, column in enumerate(columns)}
    forced = {column.name: column.forced for column in columns}
    reasons, further = {}, {}

    def fit(feature: Feature) -> Feature | None:
        options = replace(_options(spec), forced=forced[feature.column])
        with closing(CountedValues(training, cells[feature.column], feature)) as values:
            feature = role_named(feature.role).fit_for_backbone(feature, values, spec.rules)
            try:
                fitted = owners[feature.input].fit(feature, values, options)
            except UselessFeatureError as reason:
                reasons[feature.column] = str(reason)
                return None
            further[fitted.column, fitted.part] = owners[feature.input].further_features(fitted, values, options)
            return fitted

    features = _each_fitted([feature for column in columns for feature in column.unfitted_features()], fit)
    features = [feature for first in features for feature in (first, *further.get((first.column, first.part), ()))]
    used = {feature.column for feature in features}
    return features, {name: reason for name, reason in reasons.items() if name not in used}


def extend_features(db: Database, table: str, features: Sequence[Feature], spec: TableSpec) -> list[Feature]:
    """Fitted features, with what is new in `table`, whose x0, x1, ... are their columns."""
    owners, training = input_owners(), TrainingTable(db, table)
    cells = {name: f"x{index}" for index, name in enumerate(dict.fromkeys(feature.column for feature in features))}

    def extend(feature: Feature) -> Feature:
        with closing(CountedValues(training, cells[feature.column], feature)) as values:
            return owners[feature.input].extend(feature, values, _options(spec))

    return _each_fitted(features, extend)


def _each_fitted(features: Sequence[Feature], fit: Callable[[Feature], Feature | None]) -> list[Feature]:
    """A feature that is `like` a column goes on from that one's vocabulary, and both end with the same."""
    fitted = [None if feature.like else fit(feature) for feature in features]
    liked = {feature.like for feature in features}
    fullest = {feature.column: feature for feature in fitted if feature and feature.column in liked}
    for at, feature in enumerate(features):
        if feature.like and feature.like not in fullest:
            raise PolytaskError(
                f"The sequence {feature.column!r} is like {feature.like!r}, which has only one value in the training "
                "rows. Name the column of the items in `like`."
            )
        if feature.like and (found := fit(_with_vocabulary(feature, fullest[feature.like]))):
            fitted[at] = fullest[feature.like] = found
    return [_with_vocabulary(each, fullest.get(each.like or each.column)) for each in fitted if each]


def _with_vocabulary(feature: Feature, source: Feature | None) -> Feature:
    return feature.replace(**{name: getattr(source, name) for name in VOCABULARY}) if source else feature


def fit_pixels(
    db: Database, table: str, columns: Sequence[InputColumn], spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """All stay, constant ones too, and share one scale."""
    if len(columns) != math.prod(spec.image):
        raise PolytaskError(
            f"data.image={list(spec.image)} has {math.prod(spec.image):,} pixels, and the table has {len(columns):,} "
            "inputs. Put all other columns in data.drop."
        )
    largest = max(each or 0 for each in db.row(f"SELECT max(abs(COLUMNS('^x'))) FROM {table}")[: len(columns)])
    pixel = Feature(column="", role="numeric", part="value", input="numeric", scale=largest / 3 or 1.0)
    return [pixel.replace(column=column.name) for column in columns], {}


def _options(spec: TableSpec) -> FitOptions:
    return FitOptions(
        min_count=spec.min_count,
        max_categories=spec.max_categories,
        hash_buckets=spec.hash_buckets,
        rules=spec.rules,
    )
