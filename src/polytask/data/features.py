"""Fitting each input's scale or vocabulary on the training rows."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.core.settings import Record
from polytask.data.io.database import Database
from polytask.data.io.profile import Role
from polytask.data.outliers import Distribution, fence, range_without_outliers
from polytask.data.portable import Lookup, key_for
from polytask.data.roles import Column
from polytask.data.spec import TableSpec
from polytask.data.vocabulary import fit_vocabulary

SAMPLE = 500_000  # rows that a numeric column is scaled on
LARGEST = 1e300  # stands for no limit, since JSON has no infinity

Input = Literal["numeric", "categorical", "lists"]
Part = Literal["value", "trend", "day", "month", "weekday", "hour"]
PARTS: dict[Role, dict[Part, Input]] = {
    "numeric": {"value": "numeric"},
    "boolean": {"value": "categorical"},
    "categorical": {"value": "categorical"},
    "list": {"value": "lists"},
    "date": {
        "trend": "numeric",
        "day": "numeric",
        "month": "categorical",
        "weekday": "categorical",
        "hour": "categorical",
    },
}
PART_SQL = {
    "value": "({})",
    "trend": "(epoch({}) / 86400)",
    "day": "day({})",
    "month": "month({})",
    "weekday": "isodow({})",
    "hour": "hour({})",
}


class Feature(Record):
    """One input of the network: a column, or one part of a date."""

    column: str
    role: Role
    part: Part
    input: Input
    optional: bool = False
    center: float = 0.0  # the median, which keeps float32 exact near the bulk of the values
    scale: float = 1.0
    clip: tuple[float, float] | None = None  # the range that values are held to, if training had outliers
    categories: tuple[str | None, ...] = ()  # slot 1 onwards
    buckets: int = 0  # slots after those, which other categories are hashed into
    verbatim: bool = False
    codes: bool = False  # training had 007 beside 7, so numbers are matched by their spelling
    separator: str = "|"
    printed: bool = False  # whether lists are also read as Python and NumPy print them; not in format 1
    items: int = 0

    @property
    def slots(self) -> int:
        return 1 + len(self.categories) + self.buckets

    def lookup(self) -> Lookup:
        return Lookup(self.categories, key_for(self.verbatim, self.codes), self.buckets)

    def sql(self, cell: str) -> str:
        return PART_SQL[self.part].format(cell) + ("::DOUBLE" if self.input == "numeric" else "::VARCHAR")


def fit_features(
    db: Database, table: str, columns: Sequence[Column], spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """Fit on `table`, whose x0, x1, ... are `columns`. Also says which columns carry nothing."""
    features, left_out = [], {}
    stride = -(-db.rows(f"SELECT count(*) FROM {table}")[0][0] // SAMPLE)
    for index, column in enumerate(columns):
        fitted = []
        for part, kind in PARTS[column.role].items():
            blank = Feature(
                column=column.name,
                role=column.role,
                part=part,
                input=kind,
                optional=column.optional,
                verbatim=column.verbatim,
                separator=column.separator,
                printed=kind == "lists" and not spec.format1,
            )
            counts = f"SELECT {blank.sql(f'x{index}')} AS v, count(*) AS n FROM {table} WHERE {{}} GROUP BY v"
            if kind == "numeric":
                found = _fit_number(db, counts, stride, column, spec.format1)
            else:
                found = fit_vocabulary(db, counts.format("true"), column, kind == "lists", spec)
            if isinstance(found, str):
                reason = found
            else:
                fitted.append(blank.model_copy(update=found))
        features += fitted
        if not fitted:
            left_out[column.name] = reason
    return features, left_out


def fit_pixels(
    db: Database, table: str, columns: Sequence[Column], spec: TableSpec
) -> tuple[list[Feature], dict[str, str]]:
    """All stay, constant ones too, and share one scale."""
    if len(columns) != math.prod(spec.image):
        raise PolytaskError(
            f"data.image={list(spec.image)} has {math.prod(spec.image):,} pixels, and the table has {len(columns):,} "
            "inputs. Put all other columns in data.drop."
        )
    largest = max(each or 0 for each in db.rows(f"SELECT max(abs(COLUMNS('^x'))) FROM {table}")[0])
    pixel = Feature(column="", role="numeric", part="value", input="numeric", scale=largest / 3 or 1.0)
    return [pixel.model_copy(update={"column": column.name}) for column in columns], {}


def _fit_number(db: Database, counts: str, stride: int, column: Column, format1: bool) -> dict[str, Any] | str:
    """The scale, or why the column is useless. Only a column that is all but constant is counted in full."""
    counted = db.arrow(counts.format(f"hash(rowid) % {stride} = 0" if stride > 1 else "true"))
    if stride > 1 and len(counted) < 3:
        counted = db.arrow(counts.format("true"))
    if len(counted) < 2:
        return "empty" if counted["v"].null_count else "constant"
    numbers = Distribution.of(counted["v"].to_numpy(), counted["n"].to_numpy())
    if np.abs(numbers.values).max() > 1e150:
        raise PolytaskError(
            f"Column {column.name!r} has numbers past 1e150. If they stand for missing, name them in data.missing."
        )
    center, values = numbers.quantile(0.5), numbers.values
    fitted: dict[str, Any] = {"center": center}
    if not format1 and len(values) > 2:
        low, high = range_without_outliers(numbers)
        if np.isfinite([low, high]).any() and not column.forced and column.role == "numeric":
            fitted["clip"] = (max(low, -LARGEST), min(high, LARGEST))
        values = values.clip(low, high).clip(center - fence(numbers), center + fence(numbers))
    return fitted | {"scale": _deviation(Distribution(values, numbers.counts))}


def _deviation(numbers: Distribution) -> float:
    """The standard deviation, with the outermost thousandth on each side drawn in."""
    low, high, shares = numbers.quantile(0.001), numbers.quantile(0.999), numbers.counts / numbers.counts.sum()
    bulk = numbers.values.clip(low, high) if low < high else numbers.values
    return float(np.sqrt((shares * (bulk - (shares * bulk).sum()) ** 2).sum())) or 1.0
