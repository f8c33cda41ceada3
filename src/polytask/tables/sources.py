"""The first step of `prepare`: loads all the files of a run, whose rows then count on from one another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polytask.core.errors import PolytaskError, listing, warn
from polytask.tables.continuing import Base
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import Database
from polytask.tables.io.expressions import columns_in, columns_of
from polytask.tables.io.joining import Side
from polytask.tables.io.raw import Loading, exact_names_in
from polytask.tables.io.table import Table, find_column
from polytask.tables.joins import read_sides, warn_of_shared_names, with_kept, with_sides
from polytask.tables.labels.sets import tasks_of_items
from polytask.tables.spec import TARGET, TEST, TRAIN, UNLABELLED, VAL, TableSpec, TaskSpec

HELD_APART = {"val_path": VAL, "test_path": TEST, "unlabelled_path": UNLABELLED, "target_path": TARGET}


@dataclass(frozen=True)
class Source:
    table: Table
    split: int  # what the file was given for
    tasks: tuple[TaskSpec, ...]  # those it has labels for


class Sources:
    """Holds a run's loaded tables with their settings. `frames` stand in for `path`, `val_path` and the like.

    The training files settle the `conventions`, unless there is a `base`, whose conventions and side tables are then
    used. The side tables of `data.join` are fresher ones in that case.
    """

    def __init__(self, db: Database, spec: TableSpec, frames: Mapping[str, Any], base: Base | None = None) -> None:
        self.db, self.spec, self.base = db, spec, base
        inherited, kept = (base.transform.conventions, base.transform.joins) if base else (None, ())
        main = frames.get("path", spec.path or None)
        if main is None and not (spec.all_tasks and all(task.path for task in spec.all_tasks)):
            raise PolytaskError("There is no table to read. Set data.path=my.csv, or a `path` for every task.")
        fresh = Conventions(limits=spec.numeric if spec.rules.reads_as_trained else (), rules=spec.rules)
        labels = [name for task in spec.all_tasks for name in (task.label, task.weight) if name]
        conventions = (inherited or fresh).with_missing(spec.missing).with_labels(labels)
        labels += [task.event for task in spec.all_tasks if task.event]
        in_sql = [name for label in labels for name in columns_in(db, label) or ()]
        asked_for = [*labels, *in_sql, *(join.key for join in spec.join)]
        loading = Loading(db, spec, rules=conventions.rules, asked_for=asked_for)
        if not spec.all_tasks:
            names = ",".join(Table(loading, main, conventions).names[-2:])
            raise PolytaskError(f"Name the columns to predict, such as data.targets=[{names}].")
        self.all = []
        for path in dict.fromkeys(task.path for task in spec.all_tasks):
            tasks = tuple(task for task in spec.all_tasks if task.path == path)
            self.all.append(Source(Table(loading, path or main, conventions), TRAIN, tasks))
        self.sides: list[Side] = read_sides(loading, spec.join, frames, conventions)
        main_tables = [source.table for source in self.all]
        all_tables = [*main_tables, *(side.table for side in self.sides)]
        for name in spec.missing if isinstance(spec.missing, dict) and not kept else ():
            find_column(all_tables, name, "data.missing")
        self.conventions = conventions if inherited else _learned(conventions, all_tables)
        if not inherited:
            warn_of_shared_names(main_tables, self.sides)
        self.own_columns = set.intersection(*({*map(self.conventions.key, table.names)} for table in main_tables))

        def joined(table: Table) -> Table:
            return with_sides(with_kept(table, loading, kept, self.sides), self.sides)

        self.all = [replace(source, table=joined(source.table)) for source in self.all]
        self.training = [source.table for source in self.all]
        for source in self.all if spec.rules.reads_as_trained else ():
            _refuse_unrelated_files(source, spec)
        if self.conventions.rules.splits_sets:
            self._split_sets()
        for key, split in HELD_APART.items():
            if (given := frames.get(key, getattr(spec, key) or None)) is not None:
                table = joined(Table(loading, given, self.conventions))
                tasks = labelled_tasks(table, self.spec.all_tasks) if split <= TEST else ()
                self.all.append(Source(table, split, tasks))
        self.origin = np.concatenate([np.full(source.table.rows, source.split, np.int8) for source in self.all])
        self._starts = np.cumsum([0] + [source.table.rows for source in self.all])

    def _split_sets(self) -> None:
        """Puts a task for each item in place of one whose labels are sets."""
        verbatim = set(map(self.conventions.key, self.spec.verbatim))
        tasks = {
            task.name: [task] if self.conventions.key(task.label) in verbatim else tasks_of_items(source.table, task)
            for source in self.all
            for task in source.tasks
        }

        def split(given: Sequence[TaskSpec]) -> tuple[TaskSpec, ...]:
            return tuple(own for task in given for own in tasks[task.name])

        self.all = [replace(source, tasks=split(source.tasks)) for source in self.all]
        self.spec = self.spec.model_copy(update={"targets": (), "tasks": split(self.spec.all_tasks)})

    def ids(self, rows: slice) -> np.ndarray:
        """Returns each row's position in its file. The tasks' own training files count on from one another."""
        ids, before = [], 0
        for source, start in zip(self.all, self._starts, strict=False):
            table = source.table
            own = np.arange(max(rows.start - start, 0), min(rows.stop - start, table.rows))
            ids.append(table.positions_in_file(own) + (before if source.split == TRAIN else 0))
            before += table.rows + len(table.raw.empty_rows)
        return np.concatenate(ids)

    def where(self, row: int) -> str:
        """Names a row for a message."""
        at = int(np.searchsorted(self._starts, row, side="right")) - 1
        table = self.all[at].table
        return table.where(row - self._starts[at]) + (f" of {table.title}" if len(self.all) > 1 else "")


def _learned(conventions: Conventions, tables: Sequence[Table]) -> Conventions:
    """Adds how each column is written. Where several files have a column, the first decides."""
    conventions = conventions.model_copy(update=dict(tables[0].formats.of_table()))
    if not conventions.rules.reads_as_trained:
        return conventions
    exact_names = tuple(sorted(exact_names_in(table.names for table in tables)))
    conventions = conventions.model_copy(update={"exact_names": exact_names})
    columns, words = {}, {}
    header_rows: dict[str, tuple[str, ...]] = {}
    fields = {name: parent for table in tables for name, parent in table.raw.fields.items()}
    for table in reversed(tables):
        header_rows |= {conventions.key(name): cells for name, cells in table.raw.header_rows.items()}
        for name in table.names:
            columns[conventions.key(name)] = table.formats.of_column(table.profile(name))
            if (profile := table.profile(name)) and profile.words:
                words[conventions.key(name)] = tuple(profile.words)
    learned = {"columns": columns, "words": words, "header_rows": header_rows, "fields": fields}
    return conventions.model_copy(update=learned)


def _refuse_unrelated_files(source: Source, spec: TableSpec) -> None:
    """Raises for a stacked file without labels that brings inputs which no labelled row has."""
    table = source.table
    if not table.raw.headers:
        return
    labels = [name for task in source.tasks for name in label_columns([table], task)]
    headers = {file: set(map(table.spelling, header)) for file, header in table.raw.headers.items()}
    labelled = [file for file, header in headers.items() if not header.isdisjoint(labels)]
    if not labelled:  # the labels are joined, and so reach every file
        return
    accounted_for = {table.spelling(name) for name in spec.drop if name in table}.union(*map(headers.get, labelled))  # type: ignore[arg-type]
    for file, header in headers.items():
        if own := sorted(header - accounted_for):
            raise PolytaskError(
                f"{file} has no label, and {labelled[0]} lacks its columns {listing(map(repr, own), 5)}. Files are "
                "stacked, not joined, so no labelled row would have those inputs. Name it in data.join instead."
            )


def labelled_tasks(table: Table, tasks: tuple[TaskSpec, ...]) -> tuple[TaskSpec, ...]:
    """Returns the tasks that a file to score on has labels for. It must have some."""
    found = tuple(task for task in tasks if _has_label(table, task))
    if not found:
        label_columns([table], tasks[0])  # raises, and names the column
    for task in tasks:
        if task not in found:
            warn(
                f"{table.title} has no labels for {task.name!r} ({', '.join(task.label_sources)}), so that task is not scored on it."
            )
    return found


def _has_label(table: Table, task: TaskSpec) -> bool:
    return all(
        text in table or all(name in table for name in columns_in(table.db, text) or [text])
        for text in task.label_sources
    )


def label_columns(tables: Sequence[Table], task: TaskSpec) -> list[str]:
    """Returns the columns that a task's labels are made of."""
    return [
        name for text in task.label_sources for name in columns_of(tables, text, f"the label of task {task.name!r}")
    ]
