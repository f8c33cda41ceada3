"""Fits networks: a new Trainer for each stage."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import torch
from lightning.pytorch import Callback, Trainer
from rich.console import Console
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.errors import PolytaskError, warn
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import broadcast, rank_info
from polytask.core.seeds import derive, seeded
from polytask.data.dataset import Dataset
from polytask.data.schedules import batch_size_for, marked, rows_of
from polytask.metrics.monitor import Monitor, stopping_groups, validation_rows
from polytask.nn.funnels import over_entire_space
from polytask.nn.network import Network
from polytask.predictor import Predictor
from polytask.stage import Stage, StageResult
from polytask.training.batching.sampler import Feed
from polytask.training.batching.shards import Stream
from polytask.training.callbacks.checkpoints import Checkpoint, read_checkpoint
from polytask.training.callbacks.history import History
from polytask.training.callbacks.progress import ProgressBar
from polytask.training.distributed.devices import device_for
from polytask.training.ledger import record, recorded
from polytask.training.loggers import Tracker
from polytask.training.module import StageModule
from polytask.training.selection import Selection
from polytask.training.settings import TrainingSettings
from polytask.training.trainer import contained, new_trainer, profile_in, run_trainer, torch_settings
from polytask.training.trainer_keys import remarks
from polytask.training.validation import limited

PATIENCE_STEPS = 400  # a small table's epochs are too short to judge by a few


@dataclass
class NeuralLearner:
    data: Dataset
    recipe: TrainingSettings
    folder: Path  # gets a folder per stage
    batch_size: int | None = None
    unknown_rate: float = 0.0
    tracker: Tracker = field(default_factory=Tracker)
    console: Console | None = None
    results: dict[str, StageResult] = field(default_factory=dict)
    interrupts: Interrupts = field(default_factory=Interrupts)
    resume: bool = False  # from the checkpoints in `folder`
    report: dict[str, Any] = field(default_factory=dict)
    decisions: dict[str, Any] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.recipe.seed

    @property
    def device(self) -> torch.device:
        return device_for(self.recipe.trainer, rank_info())

    def on(self, data: Dataset) -> Self:
        return replace(self, data=data)

    def untrained(self, name: str) -> Predictor:
        data, recipe = self.data, self.recipe
        with seeded(recipe.seed, name):
            network = Network.for_rows(data.schema, data.train.rows, recipe.encoder, recipe.model, data.labelled_rows)
        return Predictor(data.schema, data.transform, network, device=self.device)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions.setdefault(name, broadcast(choose))

    def fit(self, stage: Stage, init: Predictor | None = None) -> Predictor:
        folder = self.folder / stage.name
        finished = recorded(folder) if self.resume else None
        if not self.results:  # once in a run
            for remark in remarks(self.recipe.trainer, on_cpu=self.device.type == "cpu"):
                warn(remark)
        with torch_settings(self.recipe.trainer), contained(self.device):
            module = self.module_for(stage, init)
            if finished:
                module.on_load_checkpoint(read_checkpoint(folder / "last.ckpt"))
            result = finished[1] if finished else self._train(module, folder)
        self.tracker.steps_before += result.steps
        self.results[stage.name] = result
        best = module.average.cpu().requires_grad_(True)
        best.load_state_dict(module.selection.weights)
        return Predictor(self.data.schema, self.data.transform, best.eval(), device=self.device)

    def _train(self, module: StageModule, folder: Path) -> StageResult:
        history, last = History(folder / "history.csv", self.tracker), folder / "last.ckpt"
        trainer, resumes = self._trainer(module.stage, history), self.resume and last.exists()
        if resumes:
            checkpoint = read_checkpoint(last)
            module.on_load_checkpoint(checkpoint)
            history.load_state_dict(checkpoint["callbacks"][history.state_key])
        patient = not module.selection.exhausted or len(history.rows) < (trainer.min_epochs or 0)
        if patient and not 0 <= (trainer.max_epochs or -1) <= len(history.rows):
            run_trainer(trainer, module, last if resumes else None)
        if self.console and (profile := profile_in(folder)):
            self.console.out(profile, highlight=False)
        if not history.rows:
            raise PolytaskError("The trainer settings leave no step to take. Raise its limits.")
        wanted = max(module.stage.epochs) if module.stage.epochs else module.stage.most_epochs or math.inf
        cut_short = len(history.rows) < wanted and not module.selection.exhausted
        result = StageResult(
            len(history.rows),
            module.selection.best_epochs,
            history.seconds,
            module.rows_seen,
            history.rows[-1]["step"],
            cut_short,
        )
        if rank_info().rank == 0:
            record(folder, len(self.results), result)
        return result

    def module_for(self, stage: Stage, init: Predictor | None = None) -> StageModule:
        schema, recipe = self.data.schema, self.recipe
        rows = self.data.train.rows if stage.rows is None else stage.rows
        seed = derive(recipe.seed, stage.name)
        torch.default_generator.manual_seed(seed)
        network = self._network(stage, init)
        tasks = list(range(len(schema.tasks)) if stage.tasks is None else stage.tasks)
        own = marked(tasks, len(schema.tasks))
        feed = self._feed(stage, rows, own, seed)
        patience = recipe.patience or min(max(PATIENCE_STEPS // max(feed.steps, 1), 3), 40)
        val = self.data.val if len(self.data.val) and stage.epochs is None else None
        if val is not None and stage.tasks is not None:  # a stage sees no other task's rows
            val = val.take(rows_of(over_entire_space(schema, val.rows), own))
        if val is not None:
            stage, val = limited(stage, val, recipe.trainer.get("limit_val_batches"), feed.batch_size)
        val_rows = validation_rows(schema, self.data.val if val is None else val)
        teams = stopping_groups(tasks, val_rows) if network.independent else [tasks]
        if stage.epochs is not None and len(stage.epochs) > 1:
            teams = [[task] for task in sorted(tasks)]
        selection = Selection(network, teams, Monitor(recipe.monitor, schema, self.data.val), patience)
        return StageModule(network, stage, recipe, feed, val, selection)

    def _feed(self, stage: Stage, rows: Batch, own: Tensor, seed: int) -> Feed | Stream:
        schema, shards = self.data.schema, self.data.shards if stage.rows is None else None

        def widened(part: Batch) -> Batch:
            return over_entire_space(schema, part) if self.recipe.model["entire_space"] else part

        def select(part: Batch) -> Batch:
            picks = rows_of(part := widened(part), own)
            return part if len(picks) == len(part) else part.take(picks)

        def feed_for(part: Batch, seed: int) -> Feed:
            return Feed(schema, part, stage.schedule(part, own, batch_size, seed), self.unknown_rate, seed)

        count = len(rows_of(rows := widened(rows), own)) * (len(shards.sizes) if shards else 1)
        batch_size = self.batch_size or batch_size_for(count)
        return Stream(shards, count, select, feed_for, seed) if shards else feed_for(rows, seed)

    def _network(self, stage: Stage, init: Predictor | None) -> Network:
        network = cast(Network, copy.deepcopy(init.module) if init else self.untrained(stage.name).module)
        for name, parameter in network.named_parameters():
            head, adapter = name.startswith("heads."), name.startswith("adapter.")
            parts = {"all": not adapter, "private": name in network.owners, "head": head, "adapter": adapter}
            parameter.requires_grad_((parts | {"trunk": not head and not adapter})[stage.scope])
        return network

    def _limit(self, stage: Stage) -> int:
        """The epochs that a stage may take, or -1."""
        limits = [self.recipe.trainer["max_epochs"], stage.most_epochs, stage.epochs and max(stage.epochs)]
        return min((each for each in limits if isinstance(each, int) and each > 0), default=-1)

    def _trainer(self, stage: Stage, history: History) -> Trainer:
        settings, folder = dict(self.recipe.trainer), self.folder / stage.name
        callbacks: list[Callback] = [history, Checkpoint(folder / "last.ckpt", self.interrupts)]
        if settings.pop("enable_progress_bar", True) and self.console:
            callbacks.append(ProgressBar(history, self.console))
        settings |= {"max_epochs": self._limit(stage)} | ({} if stage.epochs is None else {"min_epochs": None})
        return new_trainer(settings, callbacks, folder)
