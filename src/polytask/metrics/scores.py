"""Every task's metrics on one split, and their summary."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch

from polytask.core.schema import Schema, Task
from polytask.data.dataset import Split
from polytask.metrics.figures import NAMES, Figures, Scored, figures, headline

JOINT = ".joint"


@dataclass(frozen=True)
class Outcome:
    """A target, or a funnel's product up to it: one column of predictions."""

    target: Task
    index: int
    suffix: str = ""

    @property
    def name(self) -> str:
        return self.target.name + self.suffix

    def predicted(self, schema: Schema, predictions: Any) -> Any:
        """This outcome's part of predictions [N, O], an array or a tensor."""
        first = schema.offsets[self.index]
        if self.suffix:
            return predictions[:, [schema.offsets[step] for step in schema.chains[self.index]]].prod(1)
        many = self.target.kind == "multiclass"
        return predictions[:, first : first + self.target.width] if many else predictions[:, first]

    def labels(self, schema: Schema, values: np.ndarray) -> np.ndarray:
        if self.suffix:  # a row that stopped at any step never reached this one
            return np.where((values[:, schema.chains[self.index]] == 0).any(1), 0, values[:, self.index])
        return values[:, self.index]


def outcomes(schema: Schema) -> list[Outcome]:
    return [
        Outcome(target, index, suffix)
        for index, target in enumerate(schema.targets)
        for suffix in (("", JOINT) if target.given else ("",))
    ]


def mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


@dataclass(frozen=True)
class Scores:
    tasks: dict[str, Figures]
    pooled: dict[str, Figures]  # with a task column: each target over all rows

    @property
    def summary(self) -> dict[str, Any]:
        tasks = self.tasks.values()
        columns = {name: [task[name] for task in tasks if name in task] for name in NAMES}
        means = {name: mean(column) for name, column in columns.items() if column}
        sums = {name: value and sum(filter(None, columns[name])) for name, value in means.items()}
        summary: dict[str, Any] = {"score": mean(map(headline, tasks)), "mean": means, "mcv": sums}
        if self.pooled:
            summary["pooled"] = next(iter(self.pooled.values())) if len(self.pooled) == 1 else self.pooled
        return summary

    def of(self, names: Collection[str]) -> "Scores":
        """Only the named tasks, with their funnel products."""
        chosen = {*names, *(name + JOINT for name in names)}
        return Scores({name: task for name, task in self.tasks.items() if name in chosen}, self.pooled)


def score(
    schema: Schema,
    predictions: np.ndarray,
    split: Split,
    thresholds: Mapping[str, float] | None = None,
    only: Collection[str] | None = None,
) -> Scores:
    """Score predictions [N, O]. `only` names the metrics to compute, where not all are needed."""
    group = split.rows.inputs.group.numpy()
    members = np.split(np.argsort(group, kind="stable"), np.bincount(group, minlength=schema.group_count).cumsum())
    tasks, pooled = {}, {}
    for outcome in outcomes(schema):
        predicted, labels = outcome.predicted(schema, predictions), outcome.labels(schema, split.values)
        threshold = (thresholds or {}).get(outcome.name, 0.5)
        whole = (outcome.target, predicted, labels, threshold, split.users, only)
        if not schema.groups:
            tasks[outcome.name] = _score_rows(np.arange(len(split)), *whole)
            continue
        pooled[outcome.name] = _score_rows(np.arange(len(split)), *whole)
        for name, rows in zip(schema.groups, members, strict=False):
            tasks[schema.task_name(outcome.target.name, name) + outcome.suffix] = _score_rows(rows, *whole)
    return Scores(tasks, pooled)


def _score_rows(
    rows: np.ndarray,
    target: Task,
    predicted: np.ndarray,
    labels: np.ndarray,
    threshold: float,
    users: np.ndarray | None,
    only: Collection[str] | None,
) -> Figures:
    rows = rows[~np.isnan(labels[rows])]
    truth = torch.tensor(labels[rows], dtype=torch.int64 if target.classes else torch.float64)
    scored = Scored(torch.tensor(predicted[rows]), truth, threshold, None if users is None else users[rows])
    return figures(target.kind, scored, only)
