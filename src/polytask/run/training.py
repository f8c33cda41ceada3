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
from polytask.learners.solved.fitter import SolvingFitter
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.run.continuing import grown
from polytask.run.job import Job
from polytask.run.refit import Refitter
from polytask.run.trained import Fits
from polytask.run.world import World
from polytask.strategies import STRATEGIES
from polytask.tables.dataset import TableDataset
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import device_for, on_gpus
from polytask.training.fitter import LightningFitter
from polytask.training.loggers import Tracker
from polytask.training.stage import StageResult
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
    data: TableDataset,
    prepare: Callable[..., TableDataset],
    world: World | None,
    interrupts: Interrupts,
    tracker: Tracker,
    console: Console,
    callbacks: CallbackObjects | None = None,
) -> Fits:
    """Let the strategy train a fitter. `refit=true` runs it again on `prepare(train_on_val=True)`."""
    settings, stages_folder = job.settings, job.path / "stages"
    stages: dict[str, StageResult] = {}
    callbacks = callbacks or CallbackObjects()

    source = job.source_model()

    def fitter_for(data: TableDataset) -> LightningFitter | SolvingFitter:
        if not is_network(settings.model["name"]):
            return SolvingFitter(data, settings.model, settings.seed, stages_folder, console, stages)
        return LightningFitter(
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
            start=grown(source, data, settings.seed) if source and settings.init else None,
            source=source,
        )

    with torch_settings(settings.trainer), world.process_group(on_gpus(settings.trainer)) if world else nullcontext():
        fitter = fitter_for(data)
        validated = final = Predictor.of(STRATEGIES.build(settings.strategy, fitter), data.transform)
        if settings.refit:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # all said once already
                with_val = prepare(train_on_val=True)
            if with_val.schema.groups == data.schema.groups:
                refitted = STRATEGIES.build(settings.strategy, Refitter(fitter_for(with_val), fitter))
                data, final = with_val, Predictor.of(refitted, with_val.transform)
            else:
                warn("The model is not refitted, since the later rows would add tasks. Remove those tasks' rows.")
    return Fits(validated, final, data, fitter.report, stages)
