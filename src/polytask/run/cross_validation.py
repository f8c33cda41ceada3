"""A run with folds: getting the folds' runs done, and making one model and one set of predictions of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from rich.console import Console

from polytask.core.devices import device_named
from polytask.predictor import Predictor, load
from polytask.predictor.modules.averaged import NO_SAY, averaged, has_learned
from polytask.predictor.storage import stored_groups
from polytask.rows.dataset import Predicted, Split
from polytask.run.folds import FoldOutputs, FoldPlan, require_averageable
from polytask.run.job import Job, PlannedRun
from polytask.run.trained import Trained
from polytask.schema import Schema
from polytask.store.files import read_stored
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset
from polytask.trained.outputs import parameter_count

# (the folder that gets a subfolder for each, the runs by name, where to print): it returns once all have finished
Executor = Callable[[Path, Mapping[str, PlannedRun], Console], None]
# How each is averaged over the members.
COLUMN_METRICS: dict[str, Callable[[list[float]], float]] = {
    "importance": fmean,
    "importance_std": lambda deviations: math.hypot(*deviations) / math.sqrt(len(deviations)),
    "contributions": fmean,
}


def cross_validate(
    job: Job,
    data: TableDataset,
    prepare: Callable[..., TableDataset],
    frames: Mapping[str, Any],
    execute: Executor,
    console: Console,
) -> Trained:
    """`data` has the rows of all folds as its training rows. They are prepared again as the averaged model encodes."""
    require_averageable(data.schema.targets)
    plan, folder = FoldPlan.of(job.settings), job.path / "folds"
    runs = {
        name: PlannedRun(settings, frames, job.prepared and job.prepared / name, report=False)
        for name, settings in plan.runs.items()
    }
    execute(folder, runs, console)

    folds = FinishedFolds(folder, plan)
    model, data = averaged_folds(job, data, prepare, [folds])
    held_out = {"val": folds.validated(data), "cv": folds.out_of_fold(data)}
    metrics = {"train": training_metrics([folds], model), **_mean_column_metrics(folds.members)}
    return Trained(model, data, held_out, metrics)


class FinishedFolds:
    """What the runs of one plan have left in their folders."""

    def __init__(self, folder: Path, plan: FoldPlan) -> None:
        self.folder, self.plan = folder, plan
        self.model_name: str = next(iter(plan.runs.values())).model["name"]
        self.outputs = {name: FoldOutputs.read(folder / name) for name in plan.runs}
        self.trainings = {name: read_stored(folder / name / "metrics.json")["train"] for name in plan.runs}

    @cached_property
    def members(self) -> list[Predictor]:
        return [load(self.folder / name, "cpu") for name in self.plan.members]

    def validated(self, data: TableDataset) -> Predicted:
        return self._pooled(data.schema, data.val if len(data.val) else data.train, "val")

    def out_of_fold(self, data: TableDataset) -> Predicted:
        return self._pooled(data.schema, data.train, "test")

    def _pooled(self, schema: Schema, rows: Split, part: str) -> Predicted:
        learned = has_learned(np.stack([self._labelled(schema, name) for name in self.plan.scored]))
        return _pooled(schema, rows, [self.outputs[name] for name in self.plan.scored], learned, part)

    def _labelled(self, schema: Schema, name: str) -> np.ndarray:
        """[G, S]: a fold's training rows for each task of `schema`. The fold may lack some groups."""
        own = self.outputs[name].labelled.view(len(schema.targets), -1).T.numpy()
        if not schema.groups:
            return own
        by_group = dict(zip(stored_groups(self.folder / name / "model"), own, strict=True))
        return np.stack([by_group.get(group, 0 * own[0]) for group in schema.groups])


def averaged_folds(
    job: Job,
    data: TableDataset,
    prepare: Callable[..., TableDataset],
    plans: Sequence[FinishedFolds],
    weights: np.ndarray | None = None,
) -> tuple[Predictor, TableDataset]:
    """The average of the members, and the data as that encodes it. Several plans have `weights` [plans, S]."""
    members = [member for folds in plans for member in folds.members]
    labelled = [folds.outputs[name].labelled for folds in plans for name in folds.plan.members]
    shares = None if weights is None else torch.tensor(weights.repeat(len(members) // len(plans), 0))
    model = averaged(members, labelled, data.schema.groups, shares)
    model = replace(model, device=device_named(job.settings.scoring_device))
    return model, _only_known_tasks(prepare(base=Base(model.schema, model.transform)), model)


def _only_known_tasks(data: TableDataset, model: Predictor) -> TableDataset:
    """A value of the task column may have had no training row in any member."""

    def known(split: Split) -> Split:
        is_known = split.rows.inputs.group < model.schema.group_count
        return split if is_known.all() else split.take(is_known.nonzero().flatten())

    return replace(data, schema=model.schema, train=known(data.train), val=known(data.val), test=known(data.test))


def _pooled(schema: Schema, rows: Split, folds: Sequence[FoldOutputs], learned: np.ndarray, part: str) -> Predicted:
    """Those of `rows` that some fold predicted. Several may have stopped on a row, which then gets their mean.

    `learned` [folds, G, S] says which tasks each fold has learned. A label counts only if such a fold predicted it.
    """
    labelled = np.flatnonzero(rows.rows.observed.any(1))  # the others may come from files with ids of their own
    target_of_output = np.arange(len(schema.targets)).repeat(np.diff(schema.offsets))
    total, weight = np.zeros((len(rows), len(target_of_output))), np.zeros(rows.values.shape)
    numbers = np.zeros(len(rows), int)
    for number, fold in enumerate(folds, 1):
        _, here, there = np.intersect1d(rows.ids[labelled], fold.ids[part], return_indices=True)
        at = labelled[here]
        says = np.where(learned[number - 1, rows.rows.inputs.group.numpy()[at]], 1, NO_SAY)
        total[at] += says[:, target_of_output] * fold.predictions[part][there]
        weight[at] += says
        numbers[at] = number
    kept = np.flatnonzero(numbers)
    predictions = total[kept] / weight[kept][:, target_of_output]
    split = rows.take(torch.from_numpy(kept)).with_only_labels(weight[kept] >= 1)
    return Predicted(split, predictions, numbers[kept] if part == "test" else None)


def training_metrics(plans: Sequence[FinishedFolds], model: Predictor) -> dict[str, Any]:
    trains = {name: train for folds in plans for name, train in folds.trainings.items()}
    seconds = sum(each["seconds"] for each in trains.values())
    rows = sum(each["seconds"] * each["rows_per_second"] for each in trains.values())
    return {
        "epochs": sum(each["epochs"] for each in trains.values()),
        "seconds": round(seconds, 3),
        "rows_per_second": round(rows / max(seconds, 1e-9)),
        "parameters": parameter_count(model.module),
        "best_epochs": {
            f"{name}/{stage}": epochs for name, each in trains.items() for stage, epochs in each["best_epochs"].items()
        },
    }


def _mean_column_metrics(members: Sequence[Predictor]) -> dict[str, Any]:
    """Each member found them on its own validation rows. A column that it left out counts as 0."""
    means: dict[str, Any] = {}
    for key, average in COLUMN_METRICS.items():
        for task in dict.fromkeys(task for member in members for task in member.metrics.get(key, ())):
            found = [member.metrics[key][task] for member in members if task in member.metrics[key]]
            columns = dict.fromkeys(column for each in found for column in each)
            by_column = {column: average([each.get(column, 0.0) for each in found]) for column in columns}
            means.setdefault(key, {})[task] = dict(sorted(by_column.items(), key=lambda item: -item[1]))
    return means
