"""`folds=K`: an ordinary run of the model for each fold, and one model and one set of predictions from them all."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from polytask.core.devices import device_named
from polytask.core.errors import PolytaskError, listing
from polytask.core.seeds import derive
from polytask.learners.base import Learner
from polytask.learners.fold_outputs import FoldOutputs
from polytask.learners.job import FoldRun, Job, Trained, training_summary
from polytask.learners.settings import RunSettings
from polytask.predictor import Predictor, load
from polytask.predictor.modules.averaged import NO_SAY, are_alike, averaged, has_learned
from polytask.predictor.storage import stored_groups
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.store.files import read_stored
from polytask.tables.continuing import Base
from polytask.tables.dataset import TableDataset
from polytask.tables.spec import Fold
from polytask.tasks.base import Task
from polytask.trained.outputs import parameter_count

ALL_ROWS = ""  # in place of a fold's name, for a refit
# The whole run does these once, with the rows of all folds.
LEFT_TO_THE_WHOLE: dict[str, Any] = {
    "folds": 0,
    "calibrate": False,
    "tune_thresholds": False,
    "logger": {"name": "csv"},
}
# How each is averaged over the members.
COLUMN_METRICS: dict[str, Callable[[list[float]], float]] = {
    "importance": fmean,
    "importance_std": lambda deviations: math.hypot(*deviations) / math.sqrt(len(deviations)),
    "contributions": fmean,
}


class Folds(Learner):
    """Has the run's model trained once for each fold, and averages those. The rows of all folds are its training rows."""

    def learn(self, job: Job) -> Trained:
        require_averageable(job.data.schema.targets)
        plan = FoldPlan.of(job.settings)
        job.execute(plan.runs, None)

        folds = FinishedFolds(job.folder / "folds", plan)
        model, data = averaged_folds(job, [folds])
        held_out = {"val": folds.validated(data), "cv": folds.out_of_fold(data)}
        metrics = {"train": training_metrics([folds], model), **_mean_column_metrics(folds.members)}
        return Trained(model, data, held_out, metrics)


def require_averageable(targets: Sequence[Task]) -> None:
    """Refuses a kind that cannot convert between scales, since each fold scales its labels in its own way."""
    scaled = [target for target in targets if target.defines("scaled_to")]
    if lacking := [target for target in scaled if not target.defines("outputs_from")]:
        names = listing((f"{task.name!r} ({task.kind})" for task in lacking), 5)
        raise PolytaskError(f"folds cannot average this kind of task: {names}. Give the kind an `outputs_from`.")


@dataclass(frozen=True)
class FoldPlan:
    """The runs of one model, by their folder's name under folds/. The two sets differ for a refit, or under a time split."""

    scored: dict[str, FoldRun]  # their test rows give the `cv` metrics
    members: dict[str, FoldRun]  # the saved model averages them
    targets: tuple[str, ...]  # those that its runs learn, if not all

    @classmethod
    def of(
        cls, settings: RunSettings, prefix: str = "", first: int = 1, targets: tuple[str, ...] = (), refit: bool = False
    ) -> "FoldPlan":
        """Plans the folds from number `first` on. With `refit`, one run on the rows of all folds is what gets saved."""
        settings = settings.model_copy(update={"refit": False}) if refit else settings

        def runs(member: bool) -> dict[str, FoldRun]:
            numbers = {f"{'member-' * member}{number}": number for number in range(first, settings.folds + 1)}
            return {
                prefix + fold: FoldRun(_of_one_fold(settings, number, member), fold, targets)
                for fold, number in numbers.items()
            }

        if refit:
            whole = FoldRun(_of_one_fold(settings, 0, member=False), ALL_ROWS, targets)
            return cls(runs(member=False), {f"{prefix}all": whole}, targets)
        return cls(runs(member=False), runs(member=settings.data["split"]["by"] == "time"), targets)

    @property
    def runs(self) -> dict[str, FoldRun]:
        return self.scored | self.members


def _of_one_fold(settings: RunSettings, number: int, member: bool) -> RunSettings:
    """Returns a fold's settings. Each has a seed of its own, which makes their average better."""
    fold = Fold(count=settings.folds, number=number, member=member)
    changes = {"data": _with_fold(settings.data, fold), "seed": derive(settings.seed, "fold", number) % 2**31}
    return settings.model_copy(update=LEFT_TO_THE_WHOLE | changes)


def data_of_all_folds(data: dict[str, Any], folds: int) -> dict[str, Any]:
    """Returns the `data.` settings under which the rows of all folds, if there are folds, are the training rows."""
    return _with_fold(data, Fold(count=folds)) if folds else data


def _with_fold(data: dict[str, Any], fold: Fold) -> dict[str, Any]:
    return data | {"split": data["split"] | {"fold": fold.model_dump()}, "streaming": False}


class FinishedFolds:
    """What the runs of one plan have left in their folders."""

    def __init__(self, folder: Path, plan: FoldPlan) -> None:
        self.folder, self.plan = folder, plan
        self.outputs = {name: FoldOutputs.read(folder / name) for name in plan.runs}
        self.metrics = {name: read_stored(folder / name / "metrics.json") for name in plan.runs}
        self.trainings = {name: metrics["train"] for name, metrics in self.metrics.items()}

    def groups_of(self, name: str) -> list[str]:
        """Reads the values of the task column that a run has learned."""
        return stored_groups(self.folder / name / "model")

    @cached_property
    def members(self) -> list[Predictor]:
        return [load(self.folder / name, "cpu") for name in self.plan.members]

    def validated(self, data: TableDataset) -> Predicted:
        return self._pooled(data.schema, data.val if len(data.val) else data.train, "val")

    def out_of_fold(self, data: TableDataset) -> Predicted:
        return self._pooled(data.schema, data.train, "test")

    def _pooled(self, schema: Schema, rows: Split, part: str) -> Predicted:
        """Returns those of `rows` that some fold predicted. A row on which several stopped gets their mean.

        A label counts only if a fold that has learned its task predicted it.
        """
        learned = has_learned(np.stack([self._labelled(schema, name) for name in self.plan.scored]))
        labelled = np.flatnonzero(rows.rows.observed.any(1))  # the others may come from files with ids of their own
        target_of_output = np.arange(len(schema.targets)).repeat(np.diff(schema.offsets))
        total, weight = np.zeros((len(rows), len(target_of_output))), np.zeros(rows.values.shape)
        numbers = np.zeros(len(rows), int)
        for number, name in enumerate(self.plan.scored, 1):
            fold = self.outputs[name]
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

    def _labelled(self, schema: Schema, name: str) -> np.ndarray:
        """Counts a fold's training rows for each task of `schema`, as [G, S]. The fold may lack some groups."""
        own = self.outputs[name].labelled.view(len(schema.targets), -1).T.numpy()
        if not schema.groups:
            return own
        by_group = dict(zip(self.groups_of(name), own, strict=True))
        return np.stack([by_group.get(group, 0 * own[0]) for group in schema.groups])


def averaged_folds(
    job: Job, plans: Sequence[FinishedFolds], weights: np.ndarray | None = None
) -> tuple[Predictor, TableDataset]:
    """Returns the average of the members, and the data as that encodes it. Several plans have `weights` [plans, S]."""
    members = [member for folds in plans for member in folds.members]
    labelled = [folds.outputs[name].labelled for folds in plans for name in folds.plan.members]
    shares = None if weights is None else torch.tensor(weights.repeat(len(members) // len(plans), 0))
    model = averaged(members, labelled, job.data.schema, shares)
    model = replace(model, device=device_named(job.settings.scoring_device))
    if are_alike(model.schema, job.data.schema):  # so the rows need not be encoded again
        return model, job.data

    def known(split: Split) -> Split:
        """Drops the values of the task column that had no training row in any member."""
        is_known = split.rows.inputs.group < model.schema.group_count
        return split if is_known.all() else split.take(is_known.nonzero().flatten())

    data = job.prepare(base=Base(model.schema, model.transform))
    return model, replace(
        data, schema=model.schema, train=known(data.train), val=known(data.val), test=known(data.test)
    )


def training_metrics(plans: Sequence[FinishedFolds], model: Predictor) -> dict[str, Any]:
    """Adds up what the runs say of their training."""
    runs = {name: training for folds in plans for name, training in folds.trainings.items()}
    return training_summary(
        parameter_count(model.module),
        epochs=sum(run["epochs"] for run in runs.values()),
        seconds=sum(run["seconds"] for run in runs.values()),
        rows=sum(run["seconds"] * run["rows_per_second"] for run in runs.values()),
        best_epochs={
            f"{name}/{stage}": epochs for name, run in runs.items() for stage, epochs in run["best_epochs"].items()
        },
        step_times=[(run.get("seconds_per_step"), run["epochs"]) for run in runs.values()],
    )


def _mean_column_metrics(members: Sequence[Predictor]) -> dict[str, Any]:
    """Averages what each member found on its own validation rows. A column that it left out counts as 0."""
    means: dict[str, Any] = {}
    for key, average in COLUMN_METRICS.items():
        for task in dict.fromkeys(task for member in members for task in member.metrics.get(key, ())):
            found = [member.metrics[key][task] for member in members if task in member.metrics[key]]
            columns = dict.fromkeys(column for values in found for column in values)
            by_column = {column: average([values.get(column, 0.0) for values in found]) for column in columns}
            means.setdefault(key, {})[task] = dict(sorted(by_column.items(), key=lambda pair: -pair[1]))
    return means
