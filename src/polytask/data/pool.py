"""All the files of a run, seen as one run of rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytask.core.errors import PolytaskError, warn
from polytask.data.labels import has_label, label_cell
from polytask.data.reading.database import Database
from polytask.data.reading.table import Table
from polytask.data.spec import TableSpec, TaskSpec
from polytask.data.splits import TARGET, TEST, TRAIN, UNLABELLED, VAL


@dataclass(frozen=True)
class Source:
    table: Table
    split: int  # what the file was given for
    tasks: tuple[TaskSpec, ...]  # those it has labels for


class Pool:
    """`frames` stand in for the files of `path`, `val_path` and the like."""

    def __init__(self, db: Database, spec: TableSpec, frames: Mapping[str, Any]) -> None:
        self.db = db
        main = frames.get("path", spec.path or None)
        if main is None and not (spec.all_tasks and all(task.path for task in spec.all_tasks)):
            raise PolytaskError("There is no table to read. Set data.path=my.csv, or a `path` for every task.")
        if not spec.all_tasks:
            names = ",".join(Table(db, main, spec).names[-2:])
            raise PolytaskError(f"Name the columns to predict, such as data.targets=[{names}].")
        self.sources = [
            Source(
                Table(db, path or main, spec),
                TRAIN,
                tuple(task for task in spec.all_tasks if task.path == path),
            )
            for path in dict.fromkeys(task.path for task in spec.all_tasks)
        ]
        self.training = [source.table for source in self.sources]
        for key, split in (
            ("val_path", VAL),
            ("test_path", TEST),
            ("unlabelled_path", UNLABELLED),
            ("target_path", TARGET),
        ):
            if (given := frames.get(key, getattr(spec, key) or None)) is not None:
                table = Table(db, given, spec)
                self.sources.append(
                    Source(table, split, labelled_tasks(table, spec.all_tasks) if split <= TEST else ())
                )
        self.origin = np.concatenate([np.full(s.table.rows, s.split, np.int8) for s in self.sources])

    def ids(self, rows: slice) -> np.ndarray:
        """Each row's position in its file; the tasks' own training files count on from one another."""
        return np.arange(rows.start, rows.stop) - np.searchsorted(self.origin, self.origin[rows])


def labelled_tasks(table: Table, tasks: tuple[TaskSpec, ...]) -> tuple[TaskSpec, ...]:
    """The tasks that a file to score on has labels for. It must have some."""
    found = tuple(task for task in tasks if has_label(table, task))
    if not found:
        label_cell(table, tasks[0])  # raises, and names the column
    for task in tasks:
        if task not in found:
            warn(f"{table.title} has no labels for {task.name!r} ({task.label}), so that task is not scored on it.")
    return found
