"""Holds the LightningModule, whose hooks stand in the order in which Lightning calls them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from polytask.core.devices import in_evaluation
from polytask.core.ranks import RankInfo
from polytask.core.seeds import derive
from polytask.metrics.monitor import Monitor
from polytask.metrics.scores import Scores
from polytask.nn.network import Network
from polytask.nn.tuned import tuned_backbones
from polytask.objectives import TaskLosses, Weighting
from polytask.store.migrate import migrate_checkpoint
from polytask.training import checks, reporting, schedulers, state
from polytask.training.batching.sampler import Step
from polytask.training.callbacks.weight_average import WeightAverage
from polytask.training.compiling import CompiledObjective
from polytask.training.idle import guard_for
from polytask.training.optimizers import build_optimizer
from polytask.training.reporting import DETAILED_TASKS, Metrics
from polytask.training.seeding import StepSeeds
from polytask.training.settings import MODULE_KEYS, TrainingSettings
from polytask.training.sharing import SharingProbe
from polytask.training.source import Source
from polytask.training.sparse import RowUpdates
from polytask.training.stage import Stage
from polytask.training.step import StepLoss
from polytask.training.tuning import warm_up_backbones


class TrainingModule(LightningModule):
    """Trains and scores `network` on the batches that `source` reads, and keeps the moving `average` of its weights."""

    epoch_sums: Tensor  # [2, T]: each task's summed loss and its rows, so far this epoch
    scores: Scores

    def __init__(
        self, network: Network, source: Source, settings: TrainingSettings, stage: Stage, monitor: Monitor
    ) -> None:
        super().__init__()
        self.network = network
        self.schema = network.schema
        self.source = source
        self.settings = settings
        self.stage = stage
        self.monitor = monitor
        for backbone in tuned_backbones(network):
            backbone.freeze_lower_layers()
        self.row_updates = RowUpdates(network, settings.sparse_lr, enabled=stage.is_plain)
        self.average = WeightAverage(network, settings.ema)
        self.objective = source.objective_for(network, settings, stage)
        self.sharing = SharingProbe(network, self.objective)
        self._seeds = StepSeeds(derive(settings.seed, stage.name), self.objective.weighting, source.draws_at_random)
        self.register_buffer("epoch_sums", torch.zeros(2, len(self.schema.tasks)))
        self.register_state_dict_post_hook(state.complete)
        self.register_load_state_dict_pre_hook(state.take_over)

        self.rows_seen = 0
        self.step_metrics: Metrics = {}  # of the current step; empty unless it is one that reports
        self.val_metrics: Metrics = {}
        self._epoch_metrics: Metrics | None = None
        self._step: Step | None = None
        self._loss: StepLoss | None = None
        self._latest_losses: Tensor | None = None
        self._compiled: CompiledObjective | None = None
        self._reports = False

    @property
    def lr(self) -> float | None:
        """Stands for `optimizer.lr`, which Lightning's `Tuner.lr_find` sets through this."""
        return self.settings.optimizer.get("lr")

    @lr.setter
    def lr(self, rate: float) -> None:
        self.settings = self.settings.model_copy(update={"optimizer": self.settings.optimizer | {"lr": rate}})

    # Before training

    def configure_callbacks(self) -> list[Callback]:
        return [self.average]

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        checks.require_supported(trainer)
        self._here = RankInfo(trainer.global_rank, trainer.world_size, trainer.num_devices)
        self.source.setup(self._here)
        self.objective.world_size = trainer.world_size
        draws_late = not self.stage.is_plain or self.objective.aggregator is not None
        self._seeds.reseed_before_weighting(draws_late or trainer.world_size > 1)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        weighting = self.objective.weighting
        param_groups = self.source.param_groups(self.network, self.objective)
        optimizer = build_optimizer(self.settings.optimizer, param_groups, self.source.batch_size, self.stage.lr_scale)
        warm_up_backbones(optimizer, lambda: self.trainer.global_step)
        self.guard = guard_for(optimizer, self.network, weighting)
        if type(weighting).end_step is not Weighting.end_step:
            optimizer.register_step_post_hook(self._after_optimizer_step)
        scheduler = schedulers.scheduler_config(self.settings.scheduler, optimizer, self.trainer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler} if scheduler else optimizer

    def on_train_start(self) -> None:
        trainer = self.trainer
        if not trainer.enable_validation and self.stage.epochs is None:
            schedulers.refuse_plateau(self.settings.scheduler, trainer)
        if self.settings.compile:
            cuda_graphs = self.device.type == "cuda" and trainer.accumulate_grad_batches == 1
            self._compiled = CompiledObjective(self.objective, cuda_graphs)
        self.row_updates.begin()
        self.source.start_training(trainer)
        self.sharing.is_on |= bool(reporting.unserved_loggers(trainer))
        self.on_train_epoch_start()  # which Lightning leaves out when it resumes within an epoch
        for logger in reporting.unserved_loggers(trainer):
            logger.log_hyperparams(self.settings.model_dump(mode="json", include=MODULE_KEYS))

    def on_train_epoch_start(self) -> None:
        self.objective.find_shared(self.network)  # the user may have frozen or unfrozen layers
        self.source.start_epoch(self.trainer)

    # A training step

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 and self.epoch_sums.any():  # resumed from an epoch's last step, whose end Lightning skips
            self._close_epoch()
        trainer, device = self.trainer, self.device
        self.average.withdraw()
        self._step = step = self.source.step(batch, device)
        self._seeds.start_step(trainer.current_epoch, batch_idx, self._here.rank, device)
        self.source.start_step(trainer, step, batch_idx)
        if self.objective.aggregator and self._scaler:
            self.objective.loss_scale = self._scaler.get_scale()
        self.guard.active |= step.active
        self.rows_seen += step.rows
        self._reports = batch_idx % reporting.report_period(trainer) == 0

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """Returns the loss of a batch. Only the hooks around it read from the device or seed a generator."""
        step = batch if isinstance(batch, Step) else self._step or self.source.step(batch, self.device)
        objective = self._compiled if self._compiled and self._suits_compiling(step) else self.objective
        self._loss = objective(self.network, step)
        return self._loss.total

    def _suits_compiling(self, step: Step) -> bool:
        """An epoch's shorter last batch is not worth compiling, and a compiled step has only one backward pass."""
        takes_cosines = self._reports and self.sharing.takes_cosines(self.global_step)
        return step.rows == self.source.batch_size and not takes_cosines

    def on_before_backward(self, loss: Tensor) -> None:
        assert self._step is not None and self._loss is not None
        step = self._step
        self._latest_losses = losses = self._loss.per_task.detach()
        self.epoch_sums.add_(torch.stack([losses * step.counts, step.counts]))
        self._epoch_metrics = None
        if self._reports and not checks.may_diverge(self.trainer):
            checks.require_finite(self.epoch_sums[0], self.schema, self.current_epoch)
            by_task = len(self.schema.tasks) <= DETAILED_TASKS
            reported = TaskLosses(losses, step.counts > 0)
            self.step_metrics = reporting.loss_metrics("step", self.schema, self.objective, reported, by_task)
            self.sharing.measure(step, self._loss.own, self.global_step)
            reporting.publish(self.trainer, self.step_metrics | self.sharing.step_metrics, self.schema)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self.guard.save(optimizer)
        if self.row_updates.tables:
            loss_scale = self._scaler.scale(self.epoch_sums.new_ones(())) if self._scaler else None
            self.row_updates.step(loss_scale, schedulers.current_factor(optimizer), self._here)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Clips even for a fused optimiser under mixed precision, whose scaled gradients Lightning would refuse."""
        if not gradient_clip_val:
            return
        if self._scaler and optimizer.defaults.get("fused"):
            self._scaler.unscale_(optimizer)
        Precision().clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm or "norm")  # type: ignore[arg-type]

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        """Returns what scales the loss under 16-mixed."""
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def _after_optimizer_step(self, *_: Any) -> None:
        """Runs the batch once more, with the same dropout and precision, so that only the step changes its losses."""
        assert self._step is not None and self._latest_losses is not None
        self._seeds.repeat_step(self._here.rank)
        with self.trainer.precision_plugin.train_step_context():
            self.objective.end_step(self.network, self._step, self._latest_losses)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):  # see `schedulers.after_validation`
            scheduler.step()

    def on_train_batch_end(self, *_: Any) -> None:
        self._seeds.end_step()
        self._step = self._loss = None
        if self._reports:
            self.step_metrics = {}
        if self.trainer.is_last_batch:  # callbacks end their epoch before the module does
            self._apply_average()
            reporting.show_to_callbacks(self.trainer, self.epoch_metrics())

    def _apply_average(self) -> None:
        if self._here.ranks > 1 and not self.average.is_applied:
            self.average.take_first_ranks_statistics()
        self.average.apply()

    # Validating and testing

    def on_validation_start(self) -> None:
        self._start_scoring(self.trainer.val_dataloaders)

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._collect(batch, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._score("val")

    def on_test_start(self) -> None:
        self._start_scoring(self.trainer.test_dataloaders)

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self._collect(batch, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def _start_scoring(self, loaders: Any) -> None:
        self.require_sound()
        self._apply_average()
        combined = loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)
        keys = list(combined.iterables) if isinstance(combined.iterables, Mapping) else []
        self.source.start_scoring(
            dict(zip(keys if len(keys) == len(combined.flattened) else count(), combined.flattened, strict=False))
        )

    @torch.compiler.disable
    def _collect(self, batch: Any, loader: int) -> None:
        with self._evaluating():
            self.source.collect(self.network, batch, loader)

    def _score(self, split: str) -> None:
        trainer = self.trainer
        followed, apart = self.source.scores()
        if followed is None or trainer.sanity_checking:
            return
        self.scores = followed
        tasks = [self.schema.tasks[task] for task in self.stage.task_indices(self.schema)]
        logged, by_loader = reporting.loader_metrics(split, followed, apart, self.monitor, tasks)
        if trainer.state.fn == TrainerFn.FITTING:
            self.val_metrics = reporting.score_metrics(split, followed, self.monitor)
            reporting.publish(trainer, logged, self.schema)
            monitored, negative_loss = self.monitor.rank(followed, tasks)
            for config in trainer.lr_scheduler_configs:
                schedulers.after_validation(config.scheduler, monitored, -negative_loss)
        elif apart:
            reporting.show_to_callbacks(trainer, logged)
            reporting.return_by_loader(trainer, [by_loader.get(index, {}) for index in sorted({0, *apart})])
        else:  # `validate` and `test` return what was logged, which is alike on all ranks, and so its own maximum
            self.log_dict(logged, batch_size=1, add_dataloader_idx=False, reduce_fx="max", sync_dist=True)

    # After an epoch

    def on_train_epoch_end(self) -> None:
        self.require_sound()
        self.source.end_epoch()
        checks.require_all_optimised(self.network, self.trainer.optimizers[0])
        reporting.publish(self.trainer, self.epoch_metrics(), self.schema)
        self._close_epoch()

    def on_train_end(self) -> None:
        self.row_updates.end()
        self.source.end_training()
        self.network.zero_grad()

    def require_sound(self) -> None:
        """Raises if a step since the last call has made a loss or a weight NaN or infinite."""
        losses, self._latest_losses = self._latest_losses, None
        if losses is not None and not checks.may_diverge(self.trainer):
            checks.require_finite(self.epoch_sums[0], self.schema, self.current_epoch)
            checks.require_finite_weights(self.network, losses, self.current_epoch)

    def epoch_metrics(self) -> Metrics:
        """Returns the mean training losses so far in this epoch, and the tasks' weights."""
        if self._epoch_metrics is None:
            losses = self._epoch_losses()
            self._epoch_metrics = reporting.loss_metrics("train", self.schema, self.objective, losses, by_task=True)
        return self._epoch_metrics

    def _epoch_losses(self) -> TaskLosses:
        sums, counts = self.epoch_sums
        return TaskLosses(sums / counts.clamp_min(1), counts > 0)

    def _close_epoch(self) -> None:
        self.objective.weighting.end_epoch(self._epoch_losses())
        self.epoch_sums.zero_()

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.require_sound()
        ours = checkpoint.setdefault("polytask", {})
        ours["counters"], ours["source"] = [self.rows_seen, self.sharing.next_cosines], self.source.stored()
        if aggregator := self.objective.aggregator:
            ours["gradients"] = {"settings": self._method_settings, "state": aggregator.state()}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        ours = migrate_checkpoint(checkpoint["polytask"])
        self.source.restore(ours["source"])
        self.rows_seen, self.sharing.next_cosines = ours["counters"]
        if self.objective.aggregator and ours.get("gradients", {}).get("settings") == self._method_settings:
            self.objective.aggregator.restore(ours["gradients"]["state"])

    @property
    def _method_settings(self) -> str:
        """Names the gradient method and its settings, since its stored state suits no other."""
        return repr(sorted((key, value) for key, value in self.settings.gradients.items() if key != "wrt"))

    # Predicting

    def forward(self, x: Any) -> dict[str, Tensor]:
        """Predicts with the averaged weights, in evaluation mode.

        Args:
            x: What the backbone takes, on the module's device. For a table, encoded `Inputs`;
                `predictor()` takes its raw rows.

        Returns:
            For each task a probability `[rows]`, class probabilities `[rows, classes]`, or a value `[rows]`. An
            amount has `[rows, 2]`, its expected value and the chance that it is above 0.
            Quantiles have `[rows, levels]`.

        Example:
            ```python
            digits = module(images)["digit"].argmax(1)
            ```
        """
        with self._evaluating():
            return self.source.predictions(self.network, x)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> dict[str, Tensor]:
        return self(self.source.inputs(batch, self.device))

    def averaged_network(self) -> Network:
        """Returns the network, which holds the averaged weights from now until the next training step."""
        self.average.apply()
        return self.network

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Gives the network its averaged weights and evaluation mode for a while."""
        with self.average.applied(), in_evaluation(self.network):
            yield
