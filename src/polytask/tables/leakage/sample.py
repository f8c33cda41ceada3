"""Samples rows of a training file, with their cells and labels as ranks, which outliers do not sway."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from polytask.tables.cells import distinct
from polytask.tables.io.table import Table
from polytask.tables.labels.reading import label_values
from polytask.tables.labels.table import LabelTable
from polytask.tasks.base import Task

ROWS = 10_000
ROWS_OF_A_VALUE = 50  # in a sample by value, so that one common value does not fill it
MOST_TARGETS = 12
MOST_CLASSES = 3  # of a target, the commonest
MOST_OTHERS = 50  # columns, from the left
LONGEST_ID = 100  # characters
EXACT_DIGITS = 15  # that a float holds


class Columns(NamedTuple):
    names: Sequence[str]
    ranks: np.ndarray  # [N, C]


@dataclass(frozen=True)
class Sample:
    table: Table
    start: int  # of the table, among the rows of all files
    label_table: LabelTable
    targets: Sequence[Task]
    columns: Sequence[str]  # those that are no labels
    rows: np.ndarray  # [N] positions in the table, rising
    is_by_value: bool = False

    @property
    def share_of_a_value(self) -> float:
        """Returns the share of a sampled value's rows that are in the sample."""
        return 1.0 if self.is_by_value else len(self.rows) / self.table.rows

    def by_value(self, name: str) -> "Sample":
        """Samples the rows of some of a column's values. A sample of rows would part a rare value's rows."""
        numbered = (
            f"SELECT row_number() OVER () - 1 AS row, {self.table.cell(name)} AS value FROM {self.table.relation}"
        )
        stride = -(-self.table.rows // ROWS)
        chosen = self.table.db.arrow(
            f"SELECT row FROM ({numbered}) WHERE value IS NOT NULL AND hash(value) % {stride} = 0 "
            f"QUALIFY row_number() OVER (PARTITION BY value ORDER BY hash(row)) <= {ROWS_OF_A_VALUE} ORDER BY row"
        )
        return replace(self, rows=chosen["row"].to_numpy(), is_by_value=True)

    def ranks(self, names: Sequence[str]) -> np.ndarray:
        """Returns the columns' ranks [N, C], with NaN where a cell is empty."""
        db, is_chosen = self.table.db, np.zeros(self.table.rows, bool)
        is_chosen[self.rows] = True
        cells = ", ".join(f"{_sortable(self.table, name)} AS x{at}" for at, name in enumerate(names))
        mask = db.register(pa.table({"is_chosen": is_chosen}))
        found = db.arrow(f"SELECT {cells} FROM {self.table.relation} POSITIONAL JOIN {mask} WHERE is_chosen")
        db.connection.unregister(mask)
        return np.stack([_ranked(column.to_numpy()) for column in found.columns], 1)

    @cached_property
    def others(self) -> Columns:
        """Returns the columns that may describe what an id stands for."""
        names = self.columns[:MOST_OTHERS]
        return Columns(names, self.ranks(names))

    @cached_property
    def labels(self) -> Columns:
        """Returns the labels less their task's mean, under their targets' names. A class is a column of 0 and 1."""
        db, targets = self.table.db, self.targets[:MOST_TARGETS]
        wanted = db.register(pa.table({"row": self.start + self.rows}))
        kept = f"COLUMNS('^(task|{'|'.join(f'y{at}' for at in range(len(targets)))})$')"
        cells = db.arrow(
            f"SELECT {kept} FROM {self.label_table.relation} WHERE rowid IN (FROM {wanted}) ORDER BY rowid"
        )
        names, columns = [], []
        for at, target in enumerate(targets):
            values = label_values(target, cells[f"y{at}"], str)  # all are checked already
            own = _indicators(values, len(target.classes)) if target.classes else [_ranked(values)]
            names += [target.name] * len(own)
            columns += own
        labels = np.stack(columns, 1)
        if "task" in cells.column_names:
            labels = labels - pd.DataFrame(labels).groupby(distinct(cells["task"])[1]).transform("mean").to_numpy()
        return Columns(names, labels)


def some_rows(total: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(total, min(total, ROWS), replace=False))


def _sortable(table: Table, name: str) -> str:
    """Returns SQL for a cell that sorts as a person would sort it: 9 before 10, and P9 before P10."""
    cell, profile = table.cell(name), table.profile(name)
    if profile is None:
        return cell
    if profile.cell_type == "number" and not (profile.texts[0].isdigit() and len(profile.texts[0]) > EXACT_DIGITS):
        return f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
    return f"lpad({cell}, {LONGEST_ID}, ' ')"


def _ranked(cells: np.ndarray) -> np.ndarray:
    """Returns each cell's place among the distinct values, from 0 to 1."""
    places, values = pd.factorize(cells, sort=True)
    return np.where(places < 0, np.nan, places / max(len(values), 1))


def _indicators(classes: np.ndarray, class_count: int) -> list[np.ndarray]:
    is_missing = np.isnan(classes)
    sizes = np.bincount(classes[~is_missing].astype(int), minlength=class_count)
    commonest = np.argsort(-sizes, kind="stable")[: min(MOST_CLASSES, class_count - 1)]
    return [np.where(is_missing, np.nan, classes == common) for common in commonest]
