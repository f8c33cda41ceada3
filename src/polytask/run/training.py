"""Training a run's model. Every rank does this part."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, cast

import torch
from rich.console import Console

from polytask.config.models import is_network
from polytask.config.settings import Settings
from polytask.core.devices import CPU
from polytask.core.errors import DataWarning, PolytaskError
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo
from polytask.data.dataset import Dataset, Predicted, Split
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.predictor.outputs import parameter_count
from polytask.predictor.predictor import predicted_on
from polytask.run.explaining import column_metrics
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
    """What a run goes on with, after one training or after its folds."""

    model: Predictor
    data: Dataset  # as the model encodes it
    held_out: dict[str, Predicted]  # `val` and, with folds, `cv`, each from models that did not train on those rows
    metrics: dict[str, Any]  # what metrics.json says of the training


@dataclass(frozen=True)
class Fits:
    validated: Predictor  # has not trained on the validation rows
    final: Predictor  # the same, or another one after a refit
    data: Dataset  # as `final` encodes it
    report: dict[str, Any]  # what the strategy adds to metrics.json
    stages: dict[str, StageResult]

    def trained(self, val: Split, settings: Settings, console: Console) -> Trained:
        """`val` is as `validated` encodes it."""
        metrics = self._metrics()
        if settings.importance:
            metrics |= column_metrics(self.validated, val, settings.seed, console)
        return Trained(self.final, self.data, {"val": predicted_on(self.validated, val)}, metrics)

    def _metrics(self) -> dict[str, Any]:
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
) -> Fits:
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
    return Fits(validated, final, data, learner.report, stages)
