"""Hands the runs that a learner asks for to the executor."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import cast

from polytask.config.settings import Settings
from polytask.core.errors import unshown_warnings
from polytask.learners.folds import ALL_ROWS
from polytask.learners.job import FoldRun, Pace
from polytask.run.data import RunData
from polytask.run.executor import Executor, pool_of
from polytask.run.folder import discard_if_outdated, has_finished
from polytask.run.job import PlannedRun
from polytask.tables.dataset import TableDataset
from polytask.tables.storage.prepared import save_dataset


@dataclass(frozen=True)
class FoldRuns:
    executor: Executor
    rows: RunData
    data: TableDataset  # the rows of all folds
    saved: set[str] = field(default_factory=set)  # the folds that are in the scratch folder

    @property
    def scratch(self) -> Path:
        return self.executor.folder / ".prepared"

    def execute(self, runs: Mapping[str, FoldRun], pace: Pace | None) -> None:
        """With a pace the runs are a blend's, whose members share each fold. So that is prepared once, and here."""
        planned = {}
        for name, run in runs.items():
            discard_if_outdated(self.executor.folder / name, run.rounds)
            settings = cast(Settings, run.settings)
            shares_its_fold = pace and not has_finished(self.executor.folder / name, settings)
            prepared = self.rows.order.prepared or (self._prepared(run) if shares_its_fold else None)
            frames = None if prepared == self.scratch else self.rows.frames
            folder = prepared and prepared / run.fold
            planned[name] = PlannedRun(settings, frames, folder, False, run.targets, run.rounds)
        if pace:
            self.executor.try_all(planned, pace)
        else:
            self.executor.run_all(planned)

    @classmethod
    @contextmanager
    def opened(cls, executor: Executor, rows: RunData, data: TableDataset) -> Iterator["FoldRuns"]:
        """Keeps the prepared folds, and the processes that take seconds to start, from one `execute` to the next."""
        with ExitStack() as stack:
            pool = cache(lambda workers: stack.enter_context(pool_of(workers)))
            runs = cls(replace(executor, pool=pool), rows, data)
            stack.callback(shutil.rmtree, runs.scratch, ignore_errors=True)
            yield runs

    def _prepared(self, run: FoldRun) -> Path:
        if run.fold not in self.saved:
            if run.fold == ALL_ROWS:
                save_dataset(self.scratch, self.data)
            else:
                with unshown_warnings():
                    self.rows.prepare_fold(run.fold, run.settings.data, self.scratch / run.fold)
            self.saved.add(run.fold)
        return self.scratch
