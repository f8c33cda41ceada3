"""Fits a solved model for each stage. A fit is short and repeatable, so a resumed run simply does it again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from polytask.core.files import write_rows
from polytask.core.seeds import derive, seeded
from polytask.learners.solved.base import DesignOptions, Problem, Solved
from polytask.learners.solved.bounds import solved_with_bounds
from polytask.learners.solved.checks import require_sound
from polytask.rows.dataset import Dataset
from polytask.tables.dataset import TableDataset
from polytask.trained.model import Model
from polytask.training.stage import Stage, StageResult


@dataclass
class SolvingFitter:
    data: TableDataset
    solve: Callable[[Problem], Solved]
    model: dict[str, Any]  # the settings under `model.`
    seed: int
    folder: Path  # gets a folder per stage
    console: Console = field(default_factory=lambda: Console(quiet=True))
    results: dict[str, StageResult] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    decisions: dict[str, Any] = field(default_factory=dict)

    def on(self, data: Dataset) -> Self:
        return replace(self, data=cast(TableDataset, data))

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions.setdefault(name, choose())

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        data = self.data
        seed = derive(self.seed, stage.name)
        start = time.perf_counter()
        rows = data.train.rows if stage.rows is None else stage.rows
        options = DesignOptions(**{key: self.model[key] for key in DesignOptions.model_fields if key in self.model})
        columns = (
            TextColumn("{task.description}: {task.completed} steps", markup=False),
            BarColumn(24),
            TimeElapsedColumn(),
        )
        with (
            Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal) as bar,
            seeded(self.seed, stage.name),
        ):
            task = bar.add_task(stage.name, total=None)
            val = data.val if len(data.val) else None
            rounds = None if stage.epochs is None else list(stage.epochs)
            problem = Problem(data.schema, data.transform, rows, val, options, seed, lambda: bar.advance(task), rounds)
            solved = solved_with_bounds(self.solve, problem, self.model.get("seconds"))
        require_sound(solved, rows.inputs)
        if solved.history:
            write_rows(self.folder / stage.name / "history.csv", solved.history)
        self.results[stage.name] = StageResult(0, solved.rounds, time.perf_counter() - start, len(rows))
        if solved.summary:
            self.report.setdefault("solver", {})[stage.name] = solved.summary
        return Model(solved.schema, solved.module.eval(), learned=solved.learned)
