"""Holds all that a run reads besides its inputs, for all its files, and gives it a block of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count
from polytask.core.spellings import find_all, key_that_suits
from polytask.core.text import category_key, verbatim_key
from polytask.schema import Schema
from polytask.tables.cells import Counted, distinct
from polytask.tables.io.table import Table, find_column
from polytask.tables.labels.reading import (
    NO_LABEL,
    LabelCell,
    follow_funnels,
    label_cell,
    label_values,
    labels_in,
    split_key,
)
from polytask.tables.labels.weights import weight_cell
from polytask.tables.sources import Sources
from polytask.tables.spec import TEST, TRAIN, TaskSpec
from polytask.tasks.base import Task

MOST_VALUES = 100_000  # of a column, counted; more than any limit on classes or tasks


@dataclass(frozen=True)
class Block:
    rows: slice  # of all the files together
    values: np.ndarray  # [N, S] class indices or values, NaN where not observed
    qualifiers: np.ndarray | None  # [N, S]
    group: np.ndarray  # [N] the task column's value among the known ones, or -1
    broken: np.ndarray  # [S] how many rows are positive without the funnel's step before
    cells: pa.RecordBatch
    where: Callable[[int], str]  # names one of its rows in a message

    def weights(self, target: int) -> np.ndarray:
        name = f"w{target}"
        return self.cells[name].to_numpy(False) if name in self.cells.column_names else np.ones(len(self.values))


class LabelTable:
    """Has the columns y0, y1, ... and, where they are needed, q0, q1, ..., w0, w1, ..., `task`, `user` and `key` (to split on)."""

    def __init__(self, sources: Sources, tasks: Sequence[TaskSpec]) -> None:
        spec, self.specs = sources.spec, tasks
        self.db, self.rows = sources.db, len(sources.origin)
        self._where = sources.where
        self.block_rows = min(max(4_000_000 // len(tasks), 4096), 500_000)
        self._rules = spec.rules
        self._training_rows = sum(table.rows for table in sources.training)
        self._verbatim = set(map(sources.conventions.key, spec.verbatim))
        self._name_key = sources.conventions.key
        self.labels: list[LabelCell] = []  # each as the first file to have it does
        columns: dict[str, list[str]] = {}
        for index, task in enumerate(tasks):
            cells = _label_cells(sources, task)
            first = next((cell for cell in cells if cell is not NO_LABEL), NO_LABEL)
            self.labels.append(first._replace(has_bounds=any(cell.has_bounds for cell in cells)))
            if any(cell.qualifier for cell in cells):
                columns[f"q{index}"] = [cell.qualifier or "NULL::VARCHAR" for cell in cells]
            kind = "DOUBLE" if all(cell.is_number for cell in cells) else "VARCHAR"
            columns[f"y{index}"] = [f"({cell.sql})::{kind}" for cell in cells]
            if task.weight:
                columns[f"w{index}"] = [
                    weight_cell(file.table, task, required=file.split == TRAIN) if task in file.tasks else "1::DOUBLE"
                    for file in sources.all
                ]
        tables = [source.table for source in sources.all]
        labelled = [source.table for source in sources.all if source.split <= TEST]  # the others come after these
        if spec.task_column:
            columns["task"] = _categories(tables, spec.task_column, "data.task_column")
        if spec.group:
            columns["user"] = _categories(labelled, spec.group, "data.group") + ["NULL"] * len(tables)
        self.key_is_date = False
        if key := spec.split.column:
            names = [find_column([table], key, "data.split.column") for table in labelled]
            self.key_is_date = spec.split.by == "time" and labelled[0].cell_type(names[0]) == "time"
            keys = [split_key(table, key, spec.split.by, self.key_is_date) for table in labelled]
            columns["key"] = keys + ["0" if spec.split.by == "time" else "NULL"] * len(tables)
        selects = (
            f"SELECT {', '.join(f'{cells[at]} AS {name}' for name, cells in columns.items())} FROM {table.extended}"
            for at, table in enumerate(tables)
        )
        self.db.make_room(len(columns))
        self._columns = set(columns)
        self.relation = self.db.create("TABLE", " UNION ALL ".join(selects))
        lacking = spec.split.by == "time" and self.db.value(f"SELECT count(*) - count(key) FROM {self.relation}")
        if lacking:
            raise PolytaskError(f"Column {key!r} has no time in {count(lacking, 'row')}. Fill or remove them.")

    def counted(self, column: str, name: str) -> Counted:
        """Counts a column's values. Only the training files decide whether 7 and 07 differ, and no test file."""
        totals = f"count(*), min(rowid) < {self._training_rows}"
        query = f"SELECT {column}, {totals} FROM {self.relation} GROUP BY 1 LIMIT {MOST_VALUES}"
        values, counts, in_training = self.db.arrow(f"FROM ({query}) ORDER BY 1").columns
        if not self._rules.keeps_spellings or pa.types.is_floating(values.type):
            return Counted(values, counts.to_numpy(), category_key)
        if self._name_key(name) in self._verbatim:
            return Counted(values, counts.to_numpy(), verbatim_key)
        rows = dict(zip(values.filter(in_training).to_pylist(), counts.filter(in_training).to_pylist(), strict=True))
        return Counted(values, counts.to_numpy(), key_that_suits(rows.keys(), rows, self._rules.keeps_case))

    def where_is(self, column: str, value: str) -> str:
        """Names the first row that has this value."""
        return self._where(self.db.value(f"SELECT min(rowid) FROM {self.relation} WHERE {column} = ?", value))

    def pairs(self, task: Task, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a target's numbers and the texts beside them, in the rows that have a number."""
        qualifier = f"q{at}" if f"q{at}" in self._columns else "NULL::VARCHAR"
        numbers, texts = self.db.arrow(f"SELECT y{at}, {qualifier} FROM {self.relation}").columns
        values, (names, positions) = label_values(task, numbers, self._where), distinct(texts)
        return values[~np.isnan(values)], np.array(names, object)[positions[~np.isnan(values)]]

    def blocks(self, targets: Sequence[Task], groups: Sequence[str], size: int | None = None) -> Iterator[Block]:
        chains, start = Schema(targets=tuple(targets)).chains, 0
        for cells in self.db.chunks(f"FROM {self.relation}", size or self.block_rows, aside=True):
            where = partial(lambda first, row: self._where(first + row), start)
            values, qualifiers = labels_in(targets, cells, where)
            broken = follow_funnels(targets, chains, values)
            group = np.zeros(len(cells), np.int64)
            if groups:
                texts, positions = distinct(cells["task"])
                group = find_all(texts, groups)[positions]
            yield Block(slice(start, start := start + len(cells)), values, qualifiers, group, broken, cells, where)


def _label_cells(sources: Sources, task: TaskSpec) -> list[LabelCell]:
    """Reads the task's label in each file. The training file comes first, and says whether the others hold numbers."""
    cells, trained_on_numbers = [], False
    for source in sources.all:
        cells.append(label_cell(source.table, task, trained_on_numbers) if task in source.tasks else NO_LABEL)
        if source.split == TRAIN and task in source.tasks:
            trained_on_numbers = cells[-1].is_number and sources.conventions.rules.labels_typed_once
    return cells


def _categories(tables: Sequence[Table], name: str, key: str) -> list[str]:
    return [table.read(find_column([table], name, key), "text") for table in tables]
