"""Describes a file or frame as loaded, before anything is known about what its cells mean."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError
from polytask.core.rules import Rules
from polytask.core.text import fold
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import Database
from polytask.tables.spec import ReadOptions

MAX_COLUMNS = 5_000
EVERY_COLUMN = ("\0",)  # as `Loading.keep`

Declared = Literal["categorical", "vector"]


@dataclass(frozen=True)
class Loading:
    """Says how to load a source."""

    db: Database
    options: ReadOptions
    every_row: bool = False  # to predict on: a row of empty cells is a row, and there may be none
    keep: Sequence[str] = ()  # columns whose originals will be asked for
    rules: Rules = field(default_factory=Rules)
    asked_for: Sequence[str] = ()  # columns that the settings name
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def expected(self) -> set[str]:
        """Returns the folded names by which the header is known."""
        return set(map(fold, [*self.asked_for, *self.conventions.columns]))

    def keeps(self, name: str) -> bool:
        return self.keep is EVERY_COLUMN or fold(name) in map(fold, self.keep)


@dataclass(frozen=True)
class Raw:
    """Holds a loaded source, whose SQL relation has the columns c0, c1, ..., so that users' names never become SQL."""

    relation: str
    names: Sequence[str]
    original: Callable[[int], pa.RecordBatchReader]  # one column, untouched
    separator: str | None = None  # of a text file, whose cells have no types of their own
    declared: Mapping[int, Declared] = field(default_factory=dict)  # what a column's own type says that it holds
    orders: Mapping[int, Sequence[str]] = field(default_factory=dict)  # the values of each ordered Categorical
    empty_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # the positions of those left out
    headers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by file, where several were stacked
    typed: str | None = None  # a relation with the source's own names and types
    fields: Mapping[str, str] = field(default_factory=dict)  # each column that is a field of an object, and that object
    unnamed: Sequence[str] = ()  # the first columns of a text file, if its header names only the others
    header_rows: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by column, its units and the like


def named(header: Sequence[str], source: str) -> list[str]:
    """Returns the header with a name for every column, none of them twice."""
    if len(header) > MAX_COLUMNS:
        raise PolytaskError(f"{source} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer.")
    stripped = Counter(name.strip() for name in header)
    names = [name if stripped[name.strip()] > 1 else name.strip() for name in header]
    names = [name if name.strip() else f"column{index}" for index, name in enumerate(names)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise PolytaskError(
            f"{source} has two columns called {repeated[0]!r}. Rename one; or, if that line is not the header, "
            "set data.csv.skip or data.csv.header=false."
        )
    return names


def exact_names_in(headers: Iterable[Sequence[str]]) -> set[str]:
    """Returns the folded names that two columns of one header share, as b and B do."""
    return {name for header in headers for name, times in Counter(map(fold, header)).items() if times > 1}
