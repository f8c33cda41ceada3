"""Makes the report's sections from a run's histories: learning curves, loss weights and gate use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from polytask.metrics.values import WEIGHTED, main_metric_of, metric_title
from polytask.report.page import Cell, Section, Table
from polytask.report.pictures import Line, Picture, curves

SHOWN_BREAKS = 30  # between stages


class Histories:
    """Holds the epochs of all stages, one after another."""

    def __init__(self, folder: Path, stages: Sequence[str]) -> None:
        frames = [pd.read_csv(path) for name in stages if (path := _history_file(folder, name)).exists()]
        frames = [frame for frame in frames if "epoch" in frame]
        self.frame = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
        self.frame.index += 1
        ends = pd.Series(map(len, frames), dtype=float).cumsum()[:-1] + 0.5
        self.breaks = ends.tolist() if len(ends) <= SHOWN_BREAKS else []

    def lines(self, *prefixes: str) -> list[Line]:
        return [
            Line(name.removeprefix(prefix) or "score", column.dropna().index, column.dropna())
            for name, column in self.frame.items()
            for prefix in prefixes
            if name.startswith(prefix) and column.notna().any()
        ]

    def weighted_lines(self, *metrics: str) -> list[Line]:
        """Returns validation curves, each in its weighted version if it has one."""
        plain = self.lines(*(f"val/{metric}" for metric in metrics))
        weighted = self.lines(*(f"val/{WEIGHTED}{metric}" for metric in metrics))
        by_name = {line.name: replace(line, name=f"{line.name} (weighted)") for line in weighted}
        return [by_name.get(line.name, line) for line in plain]

    def pictures(self, caption: str, lines: Sequence[Line]) -> list[Picture]:
        stages = " A vertical line starts a stage or a fold." * bool(self.breaks)
        return [curves(lines, "epoch", caption + stages, self.breaks)] if lines else []


def _history_file(folder: Path, name: str) -> Path:
    """Finds a stage's history. A stage of a fold is called `<fold>/<stage>`."""
    fold, _, stage = name.rpartition("/")
    return (folder / "folds" / fold if fold else folder) / "stages" / stage / "history.csv"


def training_sections(history: Histories, tasks: Mapping[str, Any]) -> Iterator[Section]:
    """Takes each task's metrics on any split, which tell its main one."""
    by_task = {task: main_metric_of(own) for task, own in tasks.items()}
    main = sorted(set(by_task.values()))
    if len(tasks) <= 12:
        scores = [
            line
            for name in main
            for line in history.weighted_lines(f"{name}/")
            if by_task.get(line.name.removesuffix(" (weighted)")) == name
        ]
    else:
        scores = history.weighted_lines("score")[:1]
    losses = history.lines("train/loss/")
    which = f", for {len(losses)} of the {len(tasks):,} tasks" * (len(losses) < len(tasks))
    learning = history.pictures(f"Training loss per task{which}.", losses)
    yield Section(
        "Learning curves",
        pictures=learning + history.pictures(f"Validation {' or '.join(map(metric_title, main))}.", scores),
    )
    weights = history.lines("train/weight/")
    if len({round(weight, 6) for line in weights for weight in line.y}) > 1:
        yield Section("Loss weights", pictures=history.pictures("The total's slope in each task's loss.", weights))
    text = "The mean weight that each gate gave each expert at the end. A task's own experts come first."
    yield Section("Gate use", text, list(_gates(history.frame)))


def _gates(frame: pd.DataFrame) -> Iterator[Table]:
    layers: dict[str, dict[str, list[Any]]] = {}
    for name, column in frame.items():
        if name.startswith("gate/"):
            layer, _, rest = name.removeprefix("gate/").partition("/")
            use = column.dropna().iloc[-1]
            layers.setdefault(layer, {}).setdefault(rest.rpartition("/")[0], []).append(Cell(f"{use:.2f}", shade=use))
    for layer, gates in layers.items():
        experts = [f"expert {number}" for number in range(1, max(map(len, gates.values())) + 1)]
        yield Table(["gate", *experts], [[gate, *cells] for gate, cells in gates.items()], layer)
