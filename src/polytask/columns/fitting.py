"""Defines what a role is shown of a column, to recognise it, and to fit its features on the training rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from polytask.columns.encoding import CellType
from polytask.core.rules import Rules

ID_ROWS = 20  # with fewer rows, all values may differ by chance


class Span(NamedTuple):
    """Describes what a column of numbers holds. All but `filled` are None if it is empty."""

    filled: int
    low: float
    high: float
    whole: bool


class Column(Protocol):
    """Shows a role a column of the training table, so that it can recognise it.

    Example:
        ```python
        def recognises(self, column: Column) -> bool:
            return bool(column.texts) and all("@" in text for text in column.texts)
        ```
    """

    name: str
    rules: Rules

    @property
    def cell_type(self) -> CellType:
        """Tells what its cells are, or look like: `number`, `flag`, `time` or `text`. Numeric codes are text."""

    @property
    def declared(self) -> str | None:
        """Returns what a typed source says beyond that: `categorical`, `vector`, or None."""

    @property
    def texts(self) -> list[str]:
        """Returns up to 2,000 of its commonest values, if they are text."""

    @property
    def span(self) -> Span:
        """Returns the count and the range of its numbers."""

    def distinct_numbers(self) -> int:
        """Returns how many different numbers it has."""

    def follows_rows(self) -> bool:
        """Tells whether its numbers rise, or fall, from nearly each row to the next, and no join repeats them."""


class TrainingValues(Protocol):
    """Shows a role one feature's distinct values in the training rows, a missing one too, and their counts.

    Example:
        ```python
        def fit(self, feature, values, options):
            numbers, rows = values.sample()
            return feature.replace(center=float(np.nanmin(numbers)))
        ```
    """

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the values and their counts in up to about 500,000 rows, or in all if those have under three."""

    def some(self, count: int) -> list[Any]:
        """Returns the cells of at most that many rows from all over the table, none of them missing."""

    def totals(self) -> tuple[int, int, int]:
        """Returns the number of distinct values, of those that are not missing, and of rows that are not missing."""

    def each(self, min_rows: int = 1, most: int | None = None) -> Iterator[tuple[Any, int]]:
        """Yields each value that is in `min_rows` rows, with its count. With `most`, only the commonest so many."""


@dataclass(frozen=True)
class FitOptions:
    """Holds the settings that bear on fitting a feature: those of the same names under `data.`, and `forced`.

    Example:
        ```python
        kept = [value for value, rows in values.each(options.min_count or 1, options.max_categories)]
        ```
    """

    forced: bool = False  # the user named the column's role
    min_count: int | None = None
    max_categories: int = 1_000_000
    hash_buckets: int = 250_000
    rules: Rules = field(default_factory=Rules)


class UselessFeatureError(Exception):
    """`Role.fit` raises this for a feature that carries nothing. Its message is the reason, such as `constant`."""


def require_several(values: TrainingValues) -> None:
    """Raises for a feature that has the same value in every training row."""
    distinct, filled, _ = values.totals()
    if distinct < 2:
        raise UselessFeatureError("constant" if filled else "empty")
