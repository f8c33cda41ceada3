"""Training a run's model. Every rank does this part."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from rich.console import Console

from polytask.config.models import is_network
from polytask.config.settings import Settings
from polytask.core.batch import Inputs
from polytask.core.devices import CPU
from polytask.core.errors import DataWarning, PolytaskError
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo
from polytask.data.dataset import Dataset, Predicted, Split
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.predictor.outputs import parameter_count
from polytask.predictor.predictor import predictions_for
from polytask.run.job import Job
from polytask.run.refit import Refitter
from polytask.run.world import World
from polytask.solving.learner import SolvingLearner
from polytask.stage import StageResult
from polytask.strategies import STRATEGIES
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import device_for, on_gpus
from polytask.training.learner import NeuralLearner
from polytask.training.loggers import Tracker
from polytask.training.trainer import torch_settings


@dataclass(frozen=True)
class Trained:
    validated: Predictor  # has not trained on the validation rows
    final: Predictor  # the same, or another one after a refit
    data: Dataset  # as `final` encodes it
    report: dict[str, Any]  # what the strategy adds to metrics.json
    stages: dict[str, StageResult]

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json says of the training."""
        seconds = sum(stage.seconds for stage in self.stages.values())
        rows = sum(stage.rows for stage in self.stages.values())
        train = {
            "epochs": sum(stage.epochs for stage in self.stages.values()),
            "seconds": round(seconds, 3),
            "rows_per_second": round(rows / max(seconds, 1e-9)),
            "parameters": parameter_count(self.final.module),
            "best_epochs": {name: stage.best_epochs for name, stage in self.stages.items()},
        }
        return {"train": train, **self.report}

    def predicted_on(self, val: Split) -> Predicted:
        """The validation rows as `final` encodes them, with the predictions of the model that has not seen them."""
        predictions = predictions_for(self.validated, val.rows.inputs)
        if self.final is not self.validated:
            val = replace(val, rows=replace(val.rows, inputs=_inputs_after_refit(val, self.data)))
        return Predicted(val, predictions)


def _inputs_after_refit(val: Split, refitted: Dataset) -> Inputs:
    """The validation rows' inputs among the new training rows. Streamed rows cannot be found again, and are blank.

    An id is a position in a file. Of the labelled rows that share one, the validation file's comes last.
    """
    train = refitted.train
    labelled = np.flatnonzero(train.rows.observed.any(1).numpy())
    by_id = labelled[np.argsort(train.ids[labelled], kind="stable")]
    found = by_id[np.searchsorted(train.ids[by_id], val.ids, side="right") - 1]
    inputs = refitted.schema.blank_inputs(len(val)) if refitted.shards else train.rows.inputs.take(torch.tensor(found))
    return inputs.replace(group=val.rows.inputs.group)


def with_source_architecture(job: Job) -> Job:
    """A run that starts from a model has that model's encoder and architecture, whatever the config says."""
    source = job.source_model()
    if not source:
        return job
    stored = cast(Network, source.module).settings
    settings = job.settings.model_copy(update={key: stored[key] for key in ("encoder", "model") if key in stored})
    return job.model_copy(update={"settings": settings})


def training_device(settings: Settings, world: World | None) -> torch.device:
    if not is_network(settings.model["name"]):
        return CPU
    return device_for(settings.trainer, world.rank_info if world else RankInfo())


def train(
    job: Job,
    data: Dataset,
    prepare: Callable[..., Dataset],
    world: World | None,
    interrupts: Interrupts,
    tracker: Tracker,
    console: Console,
    callbacks: CallbackObjects | None = None,
) -> Trained:
    """Let the strategy train a learner. `refit=true` runs it again on `prepare(train_on_val=True)`."""
    settings, stages_folder = job.settings, job.path / "stages"
    stages: dict[str, StageResult] = {}
    callbacks = callbacks or CallbackObjects()

    def learner_for(data: Dataset) -> NeuralLearner | SolvingLearner:
        if not is_network(settings.model["name"]):
            return SolvingLearner(data, settings.model, settings.seed, stages_folder, console, stages)
        return NeuralLearner(
            data,
            settings,
            stages_folder,
            settings.data["batch_size"],
            settings.data["unknown_rate"],
            tracker,
            console,
            stages,
            interrupts,
            job.resume,
            callbacks,
        )

    with torch_settings(settings.trainer), world.process_group(on_gpus(settings.trainer)) if world else nullcontext():
        learner = learner_for(data)
        validated = final = STRATEGIES.build(settings.strategy, learner)
        if settings.refit:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
                data = prepare(train_on_val=True)
            if data.schema.groups != learner.data.schema.groups:
                raise PolytaskError("refit=true would add tasks that only validation rows have. Remove those rows.")
            final = STRATEGIES.build(settings.strategy, Refitter(learner_for(data), learner))
    return Trained(validated, final, data, learner.report, stages)
