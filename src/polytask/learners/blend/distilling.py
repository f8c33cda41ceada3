"""`model.distil=true`: one network learns the blend's outputs, on the training rows and on mixtures of them.

The blend has seen every row, so no row can score its student. A second student learns from the last fold's members in
the same way, and its predictions for that fold stand in for calibration and prediction intervals.
"""

import shutil
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import Batch, Inputs
from polytask.core.seeds import generator
from polytask.learners.base import NO_BALANCING, training_summary_of
from polytask.learners.blend.weighing import Weighed
from polytask.learners.folds import FinishedFolds, averaged_folds
from polytask.learners.job import Job, Trained
from polytask.learners.registry import LEARNERS
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.tables.dataset import TableDataset
from polytask.trained.model import predictions_for
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.schedulers import SCHEDULERS
from polytask.training.stage import Stage, StageResult

STUDENT = {"name": "shared_bottom", "hidden": [256, 128], "tower": [], "activation": "silu", "dropout": 0.0}
MIXED_ROWS, MOST_CELLS = 60_000, 50_000_000  # of the inputs
STEPS, BATCH_SIZE = 2500, 512
CANDIDATES = 4  # drawn rows, of which the nearest is a row's partner
BLOCK = 4096


def distilled(job: Job, blend: Trained, weighed: Weighed, seconds: float) -> Trained:
    job.console.out("Teaching one network.", highlight=False)
    shutil.rmtree(job.folder / "stages", ignore_errors=True)  # in a resumed run, the teacher may have changed
    stages: dict[str, StageResult] = {}
    teacher, data, ids = _last_fold(job, weighed)
    rows, held_out = _parted(data.train, ids)
    trial = _student(job, "trial", teacher, replace(data, train=rows), stages, seconds / 3)
    val = Predicted(_parted(blend.data.train, held_out.ids)[1], predictions_for(trial, held_out.rows.inputs))

    student = _student(job, "student", blend.model, blend.data, stages, seconds / 3)
    train = training_summary_of(student.module, stages)
    train["seconds"] = round(train["seconds"] + blend.metrics["train"]["seconds"], 3)
    metrics = {"train": train, "blend": blend.metrics["blend"] | {"distilled": True}}
    return Trained(student, blend.data, {"val": val}, metrics)


def _last_fold(job: Job, weighed: Weighed) -> tuple[Predictor, TableDataset, np.ndarray]:
    """Returns the blend of the last fold's models, the data as it encodes it, and the ids of that fold's rows."""
    members = []
    for folds in (folds for member, folds in weighed.members.items() if member in weighed.with_weight):
        name, run = list(folds.plan.scored.items())[-1]
        members.append(FinishedFolds(folds.folder, replace(folds.plan, scored={}, members={name: run})))
    teacher, data = averaged_folds(job, members, weighed.weights[weighed.weights.any(1)])
    (outputs,) = members[0].outputs.values()
    return teacher, data, outputs.ids["test"]


def _parted(rows: Split, ids: np.ndarray) -> tuple[Split, Split]:
    """Returns the other rows, and the labelled ones with these ids. Rows without labels may have ids of their own."""
    is_chosen = torch.from_numpy(np.isin(rows.ids, ids)) & rows.rows.observed.any(1)
    return rows.take((~is_chosen).nonzero().flatten()), rows.take(is_chosen.nonzero().flatten())


def _student(
    job: Job, name: str, teacher: Predictor, data: TableDataset, stages: dict[str, StageResult], seconds: float
) -> Predictor:
    schema, real = data.schema, data.train.rows.inputs
    count = min(max(MIXED_ROWS, real.rows), MOST_CELLS // max(sum(schema.widths.values()), 1))
    inputs = Inputs.concatenate([real, mixed_rows(schema, real, count, generator(job.settings.seed, name))])
    with torch.no_grad():
        module = teacher.module.cpu().eval()
        outputs = torch.cat([module(inputs.take(slice(at, at + BLOCK))).T for at in range(0, inputs.rows, BLOCK)])
    everywhere = torch.ones(inputs.rows, len(schema.targets))
    lessons = Batch(inputs, 0 * everywhere, everywhere.bool(), everywhere, {0: outputs.float()})

    model = LEARNERS.check(STUDENT | {"routing": True})
    changes = {
        **NO_BALANCING,
        **{"model": model, "scheduler": SCHEDULERS.check({"name": "cosine"}), "callbacks": {}, "compile": False},
        "data": job.settings.data | {"batch_size": BATCH_SIZE},
    }
    learner = LEARNERS.build(model)
    settings = learner.within(job.settings.model_copy(update=changes), seconds)
    fitter = learner.fitter(replace(job, settings=settings, callbacks=CallbackObjects()), data, stages)
    epochs = max(round(STEPS * BATCH_SIZE / len(lessons)), 2)
    taught = fitter.fit(Stage(name, lessons, epochs=[epochs], loss=Imitation(schema)))
    return Predictor.of(taught, teacher.transform)


def mixed_rows(schema: Schema, rows: Inputs, count: int, random: torch.Generator) -> Inputs:
    """Makes rows that lie between real ones. Each takes some columns from a similar row, and moves its numbers to it."""
    first = rows.take(torch.randint(rows.rows, (count,), generator=random))
    partners = torch.randint(rows.rows, (CANDIDATES, count), generator=random)
    distances = torch.stack([_distances(first, rows.take(candidates)) for candidates in partners])
    second = rows.take(partners.gather(0, distances.argmin(0, keepdim=True))[0])

    columns = {name: at for at, name in enumerate(dict.fromkeys(feature.column for feature in schema.features))}
    is_swapped = torch.rand(count, len(columns), generator=random) < torch.rand(count, 1, generator=random) / 2
    step = torch.rand(count, 1, generator=random) / 2 * (torch.rand(count, 1, generator=random) < 0.5)
    mixed = {}
    for name in schema.covariates:
        own, other = first[name], second[name]
        if own.is_floating_point():
            own = own + (step * (other - own)).nan_to_num(0, 0, 0)
        mixed[name] = other.where(is_swapped[:, [columns[column] for column in schema.columns_of(name)]], own)
    return first.replace(**mixed)


def _distances(first: Inputs, second: Inputs) -> Tensor:
    numbers = (first.numeric - second.numeric).abs().nan_to_num(1).clamp_max(2)
    return numbers.sum(1) + (first.categorical != second.categorical).sum(1)


class Imitation(nn.Module):
    """Gives each target's distance [S, B] from the teacher's outputs, which a batch has as its first shaped label.

    That is the Kullback-Leibler divergence for classes, and else the squared error.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.runs = schema.runs
        self.cuts = list(accumulate(count * target.width for target, count in self.runs))[:-1]

    def forward(self, network: Network, batch: Batch) -> Tensor:
        both = torch.stack([network(batch.inputs).float(), batch.shaped_labels[0].T])
        losses = []
        for (target, count), part in zip(self.runs, both.tensor_split(self.cuts, 1), strict=True):
            part = part.unflatten(1, (count, -1))
            if target.has_probabilities:
                own, taught = target.logits(part).log_softmax(2)
                losses.append((taught.exp() * (taught - own)).sum(1))
            else:
                losses.append((part[0] - part[1]).square().mean(1))
        return torch.cat(losses)
