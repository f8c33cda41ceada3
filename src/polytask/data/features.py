"""Fitting each input's scale or vocabulary on the training rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from polytask.core.errors import PolytaskError, warn
from polytask.core.settings import Record
from polytask.data.portable import category_key, list_items
from polytask.data.reading.database import Database
from polytask.data.reading.profile import Role
from polytask.data.roles import ID_ROWS, Column

MAX_CATEGORIES = 5_000_000
MAX_ITEMS = 64  # of a list in one row
MANY_CATEGORIES = 100  # past this, a value seen once shares the slot for unknown ones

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
    verbatim: bool = False
    separator: str = "|"
    items: int = 0

    def sql(self, cell: str) -> str:
        return PART_SQL[self.part].format(cell) + ("::DOUBLE" if self.input == "numeric" else "::VARCHAR")


def fit_features(
    db: Database, rows: str, columns: Sequence[Column], min_count: int | None
) -> tuple[list[Feature], dict[str, str]]:
    """Fit on the relation `rows`, whose x0, x1, ... are `columns`. Also says which columns carry nothing."""
    features, left_out = [], {}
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
            counted = db.arrow(f"SELECT {blank.sql(f'x{index}')}, count(*) FROM {rows} GROUP BY 1")
            values, counts = counted.column(0), counted.column(1).to_numpy()
            if len(values) < 2:
                reason = "empty" if values.null_count else "constant"
            elif kind == "numeric":
                fitted.append(blank.model_copy(update=_scale(column.name, values.to_numpy(), counts)))
            elif column.role == "categorical" and not column.forced and _all_differ(values, counts):
                reason = "row id or free text"
            else:
                fitted.append(blank.model_copy(update=_vocabulary(blank, values.to_pylist(), counts, min_count)))
        features += fitted
        if not fitted:
            left_out[column.name] = reason
    return features, left_out


def _all_differ(values: Any, counts: np.ndarray) -> bool:
    filled = counts[values.is_valid().to_numpy()]
    return bool(filled.sum() >= ID_ROWS and len(filled) > 0.9 * filled.sum())


def _scale(name: str, values: np.ndarray, counts: np.ndarray) -> dict[str, Any]:
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, shares = values[order], counts[order] / counts[order].sum()
    if np.abs(values).max() > 1e150:
        raise PolytaskError(f"Column {name!r} has numbers past 1e150. If they stand for missing, empty those cells.")
    low, median, high = values[np.searchsorted(shares.cumsum(), [0.001, 0.5, 0.999]).clip(max=len(values) - 1)]
    bulk = values.clip(low, high) if low < high else values  # one wild cell must not flatten the rest
    deviation = np.sqrt((shares * (bulk - (shares * bulk).sum()) ** 2).sum())
    return {"center": float(median), "scale": float(deviation) or 1.0}


def _vocabulary(feature: Feature, texts: list[str | None], counts: np.ndarray, min_count: int | None) -> dict[str, Any]:
    if len(texts) > MAX_CATEGORIES:
        raise PolytaskError(
            f"Column {feature.column!r} has {len(texts):,} categories; the limit is {MAX_CATEGORIES:,}. Add it to data.drop."
        )
    totals: Counter[str | None] = Counter()
    items = 0
    if feature.input == "lists":
        for text, rows in zip(texts, counts.tolist(), strict=True):
            keys = list_items(text, feature.separator, feature.verbatim)
            totals.update(dict.fromkeys(keys, rows))
            items = min(max(items, len(keys), 1), MAX_ITEMS)
    else:
        spellings: dict[str | None, str | None] = {}
        merged = []
        for text, rows in zip(texts, counts.tolist(), strict=True):
            totals[key := category_key(text, feature.verbatim)] += rows
            if spellings.setdefault(key, text) != text and key is not None:
                merged.append(sorted([str(spellings[key]), str(text)]))
        if merged:
            warn(
                f"Column {feature.column!r} spells some categories in several ways, such as {min(merged)[0]!r} and "
                f"{min(merged)[1]!r}. Each counts as one; data.verbatim=[{feature.column}] keeps them apart."
            )
    least = min_count or (2 if len(totals) > MANY_CATEGORIES else 1)
    kept = sorted((key for key, rows in totals.items() if rows >= least), key=lambda key: (-totals[key], key or ""))
    return {"categories": tuple(kept), "items": items}
