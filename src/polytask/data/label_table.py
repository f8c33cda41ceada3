"""All that a run reads besides its inputs, for all its files, a block of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, count
from polytask.core.schema import Schema, Task
from polytask.data.cells import Counted, categories, renumber
from polytask.data.labels import follow_funnels, label_cell, label_values
from polytask.data.pool import Pool
from polytask.data.reading.table import Table, find_column
from polytask.data.spec import TableSpec, TaskSpec
from polytask.data.splits import TEST, TRAIN
from polytask.data.weights import weight_cell

MOST_VALUES = 100_000  # of a column, counted; more than any limit on classes or tasks


@dataclass(frozen=True)
class Block:
    rows: slice  # of all the files together
    values: np.ndarray  # [N, S] class indices or values, NaN where not observed
    group: np.ndarray  # [N] the task column's value among the known ones, or -1
    broken: np.ndarray  # [S] how many rows are positive without the funnel's step before
    cells: pa.RecordBatch

    def weights(self, target: int) -> np.ndarray:
        name = f"w{target}"
        return self.cells[name].to_numpy(False) if name in self.cells.column_names else np.ones(len(self.values))


class LabelTable:
    """Its columns are y0, y1, ... and, where the settings ask, w0, w1, ..., `task`, `user` and `key` (to split on)."""

    def __init__(self, pool: Pool, spec: TableSpec, tasks: Sequence[TaskSpec]) -> None:
        self.db, self.rows = pool.db, len(pool.origin)
        self.block_rows = min(max(4_000_000 // len(tasks), 4096), 500_000)
        columns: dict[str, list[str]] = {}
        for index, task in enumerate(tasks):
            cells = [label_cell(s.table, task) if task in s.tasks else ("NULL", "DOUBLE") for s in pool.sources]
            kind = "DOUBLE" if all(kind == "DOUBLE" for _, kind in cells) else "VARCHAR"
            columns[f"y{index}"] = [f"({cell})::{kind}" for cell, _ in cells]
            if task.weight:
                weighted = [(s.table, s.split == TRAIN and task in s.tasks) for s in pool.sources]
                columns[f"w{index}"] = [weight_cell(table, task) if used else "1::DOUBLE" for table, used in weighted]
        tables = [source.table for source in pool.sources]
        labelled = [source.table for source in pool.sources if source.split <= TEST]  # the others come after these
        if spec.task_column:
            columns["task"] = _categories(tables, spec.task_column, "data.task_column")
        if spec.group:
            columns["user"] = _categories(labelled, spec.group, "data.group") + ["NULL"] * len(tables)
        if spec.split.column:
            filler = "0" if spec.split.by == "time" else "NULL"
            columns["key"] = _split_keys(labelled, spec.split.column, spec.split.by) + [filler] * len(tables)
        selects = (
            f"SELECT {', '.join(f'{cells[at]} AS {name}' for name, cells in columns.items())} FROM {table.extended}"
            for at, table in enumerate(tables)
        )
        self.db.make_room(len(columns))
        self.relation = self.db.create("TABLE", " UNION ALL ".join(selects))
        if spec.split.by == "time" and (
            lacking := self.db.rows(f"SELECT count(*) - count(key) FROM {self.relation}")[0][0]
        ):
            raise PolytaskError(
                f"Column {spec.split.column!r} has no time in {count(lacking, 'row')}. Fill or remove them."
            )

    def counted(self, column: str) -> Counted:
        query = f"SELECT {column}, count(*) FROM {self.relation} GROUP BY 1 LIMIT {MOST_VALUES}"
        found = self.db.arrow(f"FROM ({query}) ORDER BY 1")
        return Counted(found.column(0), found.column(1).to_numpy())

    def blocks(self, targets: Sequence[Task], groups: Sequence[str], size: int | None = None) -> Iterator[Block]:
        chains, start = Schema(targets=tuple(targets)).chains, 0
        for cells in self.db.chunks(f"FROM {self.relation}", size or self.block_rows, aside=True):
            values = np.stack([label_values(task, cells[f"y{at}"], start) for at, task in enumerate(targets)], 1)
            broken = follow_funnels(targets, chains, values)
            group = renumber(*categories(cells["task"]), groups) if groups else np.zeros(len(cells), np.int64)
            yield Block(slice(start, start := start + len(cells)), values, group, broken, cells)


def _categories(tables: Sequence[Table], name: str, key: str) -> list[str]:
    return [table.read(find_column([table], name, key), "categorical") for table in tables]


def _split_keys(tables: Sequence[Table], name: str, by: str) -> list[str]:
    names = [find_column([table], name, "data.split.column") for table in tables]
    if by == "group":
        return [table.read(name, "categorical") for table in tables]
    if tables[0].role(names[0]) == "date":
        return [f"epoch({table.read(name, 'date')})" for table in tables]
    return [table.read(name, "numeric") for table in tables]
