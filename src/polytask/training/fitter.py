"""Fits networks, with a new Trainer for each stage."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, cast

import torch
from lightning.pytorch import Callback, Trainer
from rich.console import Console

from polytask.core.devices import on_device
from polytask.core.errors import PolytaskError, warn
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import broadcast, rank_info
from polytask.core.seeds import derive, generator, seeded
from polytask.metrics.monitor import Monitor, task_sets_to_stop, validation_rows
from polytask.metrics.scores import Scores
from polytask.nn.funnels import over_entire_space
from polytask.nn.network import Network
from polytask.objectives.anchors import Anchors
from polytask.objectives.fisher import fisher_diagonal, with_sampled_labels
from polytask.rows.dataset import Dataset, Split
from polytask.rows.schedules import marked, rows_of
from polytask.trained.model import Model, scores_on
from polytask.trained.modules.routed import Specialists
from polytask.training.batching.building import sampler_for
from polytask.training.batching.loader import SplitLoader, StepLoader
from polytask.training.batching.source import RowSource
from polytask.training.callbacks.best_weights import BestWeights
from polytask.training.callbacks.checkpoints import LastCheckpoint, read_checkpoint
from polytask.training.callbacks.given import CallbackObjects, callbacks_for, stopped_early
from polytask.training.callbacks.history import History
from polytask.training.callbacks.progress import ProgressBar
from polytask.training.distributed.devices import device_for
from polytask.training.ledger import record, recorded
from polytask.training.loggers import StageLogger, Tracker
from polytask.training.module import TrainingModule
from polytask.training.products import fastest_products
from polytask.training.settings import TrainingSettings
from polytask.training.stage import Stage, StageResult, is_in_scope
from polytask.training.trainer import contained, new_trainer, profile_in, run_trainer, torch_settings
from polytask.training.trainer_keys import remarks
from polytask.training.validation import limited

PATIENCE_STEPS = 400  # a small table's epochs are too short to judge by a few
# Categories in all, from which `init` takes one epoch. A second learns the new rows' ids by heart, and a day's
# validation rows are too few to show it.
MANY_IDS = 20_000


@dataclass(frozen=True)
class StageParts:
    """Holds what a Trainer needs to fit one stage."""

    module: TrainingModule
    loader: StepLoader
    val: Iterable[Any] | None  # the validation loader
    best: BestWeights


@dataclass
class LightningFitter:
    data: Dataset
    settings: TrainingSettings
    folder: Path  # gets a folder per stage
    batch_size: int | None = None
    unknown_rate: float = 0.0
    tracker: Tracker = field(default_factory=Tracker)
    console: Console | None = None
    results: dict[str, StageResult] = field(default_factory=dict)
    interrupts: Interrupts = field(default_factory=Interrupts)
    resume: bool = False  # from the checkpoints in `folder`
    callbacks: CallbackObjects = field(default_factory=CallbackObjects)
    report: dict[str, Any] = field(default_factory=dict)
    decisions: dict[str, Any] = field(default_factory=dict)
    start: Model | None = None  # with `init`, what stages start from in place of fresh weights
    source: Model | None = None  # the model in `strategy.source`
    module_class: Callable[..., TrainingModule] = TrainingModule  # a subclass is what the user's callbacks then get

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def device(self) -> torch.device:
        return device_for(self.settings.trainer, rank_info())

    def on(self, data: Dataset) -> Self:
        return replace(self, data=data)

    def untrained(self, name: str) -> Model:
        network = untrained_network(self.data, self.settings, name)
        return Model(self.data.schema, network, device=self.device)

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        return self.decisions.setdefault(name, broadcast(choose))

    def scores(self, model: Model, split: Any) -> Scores:
        return scores_on(model, split)

    def specialists(self, shared: Model) -> Any:
        return Specialists.of(shared, self.data.train.rows.inputs)

    def anchors(self, model: Model, tasks: Sequence[int], is_sampled: bool, most_rows: int) -> Anchors:
        own = marked(tasks, len(model.schema.tasks))
        random = generator(self.seed, "fisher", *tasks)
        rows = self.data.sample(own, most_rows, random)
        rows = replace(rows, observed=rows.observed & rows.cells_of(own))
        network = on_device(model.module, model.device)
        if is_sampled:
            rows = with_sampled_labels(model.schema, network, rows, random)
        centre = {name: weight.detach().clone() for name, weight in model.module.named_parameters()}
        return Anchors(fisher_diagonal(model.schema, network, rows), centre)

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        folder = self.folder / stage.name
        finished = recorded(folder) if self.resume else None
        if not self.results:  # once in a run
            for remark in remarks(self.settings.trainer, on_cpu=self.device.type == "cpu"):
                warn(remark)
        with torch_settings(self.settings.trainer), contained(self.device):
            parts = self.parts_for(stage, init)
            if finished:
                parts.best.restore(read_checkpoint(folder / "last.ckpt"))
            result = finished[1] if finished else self._train(parts, folder)
        self.tracker.steps_before += result.steps
        self.results[stage.name] = result
        return self.model_of(parts)

    def model_of(self, parts: StageParts) -> Model:
        network = parts.module.averaged_network().cpu().requires_grad_(True)
        network.load_state_dict(parts.best.weights)
        return Model(self.data.schema, network.eval(), device=self.device)

    def parts_for(self, stage: Stage, init: Model | None = None) -> StageParts:
        data, settings = self.data, self.settings
        torch.default_generator.manual_seed(derive(settings.seed, stage.name))
        if self.start and not settings.patience and sum(data.schema.categorical) >= MANY_IDS:
            stage = replace(stage, most_epochs=1)
        network = self._network(stage, init or self.start)
        entire_space = settings.model["entire_space"]
        sampler = sampler_for(data, stage, settings.seed, self.batch_size, self.unknown_rate, entire_space)
        stage, val = self._validation(stage, sampler.batch_size)
        monitor = Monitor(settings.monitor, data.schema, data.val, data.rules.monitor_weighs_tasks)
        loader = StepLoader(sampler, entire_space)
        module = self.module_class(network, RowSource(loader, monitor.needs, stage.infer), settings, stage, monitor)
        best = BestWeights(module, self._task_sets(stage, network, val), self.patience_for(sampler.steps))
        return StageParts(module, loader, None if val is None else SplitLoader(val, even_if_empty=True), best)

    def patience_for(self, steps: int) -> int:
        return self.settings.patience or min(max(PATIENCE_STEPS // max(steps, 1), 3), 40)

    def _network(self, stage: Stage, init: Model | None) -> Network:
        network = cast(Network, copy.deepcopy(init.module) if init else self.untrained(stage.name).module)
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(is_in_scope(network, name, stage.scope))
        return network.train()

    def _validation(self, stage: Stage, batch_size: int) -> tuple[Stage, Split | None]:
        schema, val = self.data.schema, self.data.val
        if not len(val) or stage.epochs is not None:
            return stage, None
        if stage.tasks is not None:  # a stage sees no other task's rows
            stage_tasks = marked(stage.task_indices(schema), len(schema.tasks))
            val = val.take(rows_of(over_entire_space(schema, val.rows), stage_tasks))
        return limited(stage, val, self.settings.trainer.get("limit_val_batches"), batch_size)

    def _task_sets(self, stage: Stage, network: Network, val: Split | None) -> list[list[int]]:
        """Returns the sets of tasks that stop together."""
        schema = self.data.schema
        tasks = stage.task_indices(schema)
        if stage.epochs is not None and len(stage.epochs) > 1:
            return [[task] for task in sorted(tasks)]
        if not network.independent:
            return [tasks]
        return task_sets_to_stop(tasks, validation_rows(schema, self.data.val if val is None else val))

    def _train(self, parts: StageParts, folder: Path) -> StageResult:
        module, best, last = parts.module, parts.best, folder / "last.ckpt"
        history = History(folder / "history.csv", self.tracker)
        trainer = self._trainer(module.stage, best, history)
        resumes, stopped = self.resume and last.exists(), False
        if resumes:
            checkpoint = read_checkpoint(last)
            module.on_load_checkpoint(checkpoint)
            best.restore(checkpoint)
            history.load_state_dict(checkpoint["callbacks"][history.state_key])
            stopped = best.exhausted or checkpoint["polytask"].get("stopped", False)

        wants_more = not stopped or len(history.rows) < (trainer.min_epochs or 0)
        at_limit = 0 <= (trainer.max_epochs or -1) <= len(history.rows)
        if wants_more and not at_limit:
            with fastest_products(module.network, module.source.batch_size * module.network.members, self.device):
                run_trainer(trainer, module, parts.loader, parts.val, last if resumes else None)
            stopped = best.exhausted or stopped_early(trainer)
        if self.console and (profile := profile_in(folder)):
            self.console.out(profile, highlight=False)
        if not history.rows:
            raise PolytaskError("The trainer settings leave no step to take. Raise its limits.")

        wanted_epochs = max(module.stage.epochs) if module.stage.epochs else module.stage.most_epochs or math.inf
        result = StageResult(
            epochs=len(history.rows),
            best_epochs=best.best_epochs,
            seconds=history.seconds,
            rows=module.rows_seen,
            steps=history.rows[-1]["step"],
            cut_short=len(history.rows) < wanted_epochs and not stopped,
            seconds_per_step=history.step_seconds / history.timed_steps if history.timed_steps else None,
        )
        if trainer.is_global_zero:
            record(folder, len(self.results), result)
        return result

    def _epoch_limit(self, stage: Stage) -> int:
        """Returns the epochs that a stage may take, or -1."""
        limits = [self.settings.trainer["max_epochs"], stage.most_epochs, stage.epochs and max(stage.epochs)]
        return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=-1)

    def _trainer(self, stage: Stage, best: BestWeights, history: History) -> Trainer:
        arguments = dict(self.settings.trainer)
        folder = self.folder / stage.name
        arguments["max_epochs"] = self._epoch_limit(stage)
        if stage.epochs is not None:
            arguments["min_epochs"] = None
        users = callbacks_for(stage, self.settings.callbacks, self.callbacks)
        callbacks: list[Callback] = [best, history, *users, LastCheckpoint(folder / "last.ckpt", self.interrupts)]
        if arguments.pop("enable_progress_bar", True) and self.console:
            callbacks.append(ProgressBar(stage.name, history, best, self.console))
        logger = StageLogger(self.tracker, folder) if users else None
        return new_trainer(arguments, callbacks, logger, folder, rank_info())


def untrained_network(data: Dataset, settings: TrainingSettings, stage_name: str) -> Network:
    """Builds the network that a stage of this name starts from."""
    with seeded(settings.seed, stage_name):
        return Network.for_rows(data.schema, data.train.rows, settings.encoder, settings.model, data.labelled_rows)
