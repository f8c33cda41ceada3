"""Training a run's model. Every rank does this part."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, cast

import torch
from rich.console import Console

from polytask.config.models import is_network
from polytask.config.settings import Settings
from polytask.core.devices import CPU
from polytask.core.errors import DataWarning, warn
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo
from polytask.data.dataset import Dataset
from polytask.nn.network import Network
from polytask.run.continuing import grown
from polytask.run.job import Job
from polytask.run.refit import Refitter
from polytask.run.trained import Fits
from polytask.run.world import World
from polytask.solving.learner import SolvingLearner
from polytask.stage import StageResult
from polytask.strategies import STRATEGIES
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import device_for, on_gpus
from polytask.training.learner import NeuralLearner
from polytask.training.loggers import Tracker
from polytask.training.trainer import torch_settings


def with_source_architecture(job: Job) -> Job:
    """A run that starts from a model has that model's encoder and architecture, whatever the config says."""
    source = job.source_model()
    if not source:
        return job
    stored = cast(Network, source.module).settings
    inherited: dict[str, Any] = {key: stored[key] for key in ("encoder", "model") if key in stored}
    if job.settings.init and job.settings.combine is None:
        inherited["combine"] = source.combine
    settings = job.settings.model_copy(update=inherited)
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

    old = job.source_model() if settings.init else None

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
            start=grown(old, data, settings.seed) if old else None,
        )

    with torch_settings(settings.trainer), world.process_group(on_gpus(settings.trainer)) if world else nullcontext():
        learner = learner_for(data)
        validated = final = STRATEGIES.build(settings.strategy, learner)
        if settings.refit:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
                with_val = prepare(train_on_val=True)
            if with_val.schema.groups == data.schema.groups:
                data, final = with_val, STRATEGIES.build(settings.strategy, Refitter(learner_for(with_val), learner))
            else:
                warn("The model is not refitted, since the later rows would add tasks. Remove those tasks' rows.")
    return Fits(validated, final, data, learner.report, stages)
