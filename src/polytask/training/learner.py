"""Fits networks: a new Trainer for each stage."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from rich.console import Console

from polytask.core.batch import Batch
from polytask.core.errors import PolytaskError, first_line
from polytask.core.seeds import derive
from polytask.data.dataset import Dataset
from polytask.data.schedules import batch_size_for
from polytask.metrics.monitor import Monitor
from polytask.nn.funnels import over_entire_space
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.stage import Stage, StageResult
from polytask.training.checkpoints import Checkpoint, SafeCheckpointIO
from polytask.training.feed import Feed
from polytask.training.history import History
from polytask.training.loggers import Tracker
from polytask.training.module import StageModule
from polytask.training.progress import ProgressBar
from polytask.training.recipe import Recipe
from polytask.training.selection import Selection

PATIENCE_STEPS = 400  # a small table's epochs are too short to judge by a few


@dataclass
class NeuralLearner:
    data: Dataset
    recipe: Recipe
    folder: Path  # gets a folder per stage
    batch_size: int | None = None
    unknown_rate: float = 0.0
    tracker: Tracker = field(default_factory=Tracker)
    console: Console | None = None
    results: dict[str, StageResult] = field(default_factory=dict)

    def fit(self, stage: Stage, init: Predictor | None = None) -> Predictor:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), _quiet_lightning():
            module = self.module_for(stage, init)
            history = History(self.folder / stage.name / "history.csv", self.tracker)
            trainer = self._trainer(stage, history)
            try:
                trainer.fit(module, range(module.feed.schedule.steps), None if module.val is None else range(1))
            except MisconfigurationException as error:
                raise _refused(error) from None
        self.tracker.steps_before += trainer.global_step
        self.results[stage.name] = StageResult(
            len(history.rows), module.selection.epochs, history.seconds, module.rows_seen
        )
        best = module.average.cpu().requires_grad_(True)
        best.load_state_dict(module.selection.weights)
        return Predictor(self.data.schema, self.data.transform, best.eval())

    def module_for(self, stage: Stage, init: Predictor | None = None) -> StageModule:
        schema, recipe = self.data.schema, self.recipe
        rows = self.data.train.rows if stage.rows is None else stage.rows
        seed = derive(recipe.seed, stage.name)
        torch.manual_seed(seed)
        network = self._network(stage, rows, init)
        if recipe.model["entire_space"]:
            rows = over_entire_space(schema, rows)
        tasks = list(range(len(schema.tasks)) if stage.tasks is None else stage.tasks)
        marked = torch.zeros(len(schema.tasks), dtype=torch.bool).index_fill(0, torch.tensor(tasks), True)
        schedule = stage.schedule(rows, marked, self.batch_size or batch_size_for(len(rows)), seed)
        patience = recipe.patience or min(max(PATIENCE_STEPS // schedule.steps, 3), 40)
        selection = Selection(network, tasks, Monitor(recipe.monitor, schema), patience)
        val = self.data.val if len(self.data.val) and stage.epochs is None else None
        return StageModule(
            network, stage, recipe, Feed(schema, rows, schedule, self.unknown_rate, seed), val, selection
        )

    def _network(self, stage: Stage, rows: Batch, init: Predictor | None) -> Network:
        if init is None:
            network = Network.for_rows(self.data.schema, rows, self.recipe.encoder, self.recipe.model)
        else:
            network = copy.deepcopy(cast(Network, init.module))
        for name, parameter in network.named_parameters():
            in_scope = {"all": True, "private": name in network.owners, "head": name.startswith("heads.")}
            parameter.requires_grad_(in_scope[stage.scope])
        return network

    def _trainer(self, stage: Stage, history: History) -> Trainer:
        settings = dict(self.recipe.trainer)
        callbacks: list[Callback] = [history, Checkpoint(self.folder / stage.name / "last.ckpt")]
        if settings.pop("enable_progress_bar", True) and self.console:
            callbacks.append(ProgressBar(history, self.console))
        if stage.epochs is not None:
            settings |= {"max_epochs": max(stage.epochs), "min_epochs": None}
        try:
            return Trainer(
                **settings,
                callbacks=callbacks,
                plugins=[SafeCheckpointIO()],
                default_root_dir=self.folder / stage.name,
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                use_distributed_sampler=False,
            )
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            raise _refused(error) from None


def _refused(error: Exception) -> PolytaskError:
    return PolytaskError(f"Lightning refuses the trainer settings: {first_line(error)}. Change that trainer key.")


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its notes on devices and tips on loaders do not apply here, or say nothing new."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
