"""Fitting each input's scale or vocabulary on the training rows."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.core.settings import Record
from polytask.data.reading.database import Database
from polytask.data.reading.profile import Role
from polytask.data.roles import Column
from polytask.data.spec import TableSpec
from polytask.data.vocabulary import fit_vocabulary

SAMPLE = 500_000  # rows that a numeric column is scaled on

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
    categories: tuple[str | None, ...] = ()  # slot 1 onwards
    buckets: int = 0  # slots after those, which other categories are hashed into
    verbatim: bool = False
    separator: str = "|"
    items: int = 0

    @property
    def slots(self) -> int:
        return 1 + len(self.categories) + self.buckets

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
            )
            counts = f"SELECT {blank.sql(f'x{index}')} AS v, count(*) AS n FROM {table} WHERE {{}} GROUP BY v"
            if kind == "numeric":
                found = _fit_number(db, counts, stride, column.name)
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


def _fit_number(db: Database, counts: str, stride: int, name: str) -> dict[str, Any] | str:
    """The scale, or why the column is useless. Only a column that is all but constant is counted in full."""
    counted = db.arrow(counts.format(f"hash(rowid) % {stride} = 0" if stride > 1 else "true"))
    if stride > 1 and len(counted) < 3:
        counted = db.arrow(counts.format("true"))
    if len(counted) < 2:
        return "empty" if counted["v"].null_count else "constant"
    return _scale(name, counted["v"].to_numpy(), counted["n"].to_numpy())


def _scale(name: str, values: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, shares = values[order], counts[order] / counts[order].sum()
    if np.abs(values).max() > 1e150:
        raise PolytaskError(f"Column {name!r} has numbers past 1e150. If they stand for missing, empty those cells.")
    low, median, high = values[np.searchsorted(shares.cumsum(), [0.001, 0.5, 0.999]).clip(max=len(values) - 1)]
    bulk = values.clip(low, high) if low < high else values  # one wild cell must not flatten the rest
    deviation = np.sqrt((shares * (bulk - (shares * bulk).sum()) ** 2).sum())
    return {"center": float(median), "scale": float(deviation) or 1.0}
