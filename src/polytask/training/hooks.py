"""How `MultiTaskModule` trains: its optimiser, and the hooks around the pure step that seed, count and report."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from polytask.core.errors import PolytaskError, listing
from polytask.core.ranks import RankInfo
from polytask.core.seeds import derive
from polytask.metrics.monitor import Monitor
from polytask.nn.network import Network
from polytask.nn.tuned import tuned_backbones
from polytask.objectives import TaskLosses, Weighting
from polytask.tables.inputs.transform import Transform
from polytask.training import reporting, state
from polytask.training.backbone import BackboneEncoder, BackboneNetwork, step_from
from polytask.training.batching.loader import StepLoader, WholeSplit
from polytask.training.batching.sampler import Step
from polytask.training.callbacks.weight_average import WeightAverage
from polytask.training.compiling import CompiledObjective
from polytask.training.evaluation import LoaderScores
from polytask.training.idle import ActiveSlices, IdleGuard
from polytask.training.meetings import Meetings
from polytask.training.optimizers import build_optimizer
from polytask.training.reporting import DETAILED_TASKS, Metrics
from polytask.training.schedulers import needs_validation, scheduler_config
from polytask.training.seeding import StepSeeds
from polytask.training.settings import TrainingSettings
from polytask.training.sparse import RowUpdates
from polytask.training.stage import Stage
from polytask.training.step import Objective, StepLoss
from polytask.training.targets import title
from polytask.training.trainer_keys import NOT_FLOAT32
from polytask.training.tuning import backbone_groups, warm_up_backbones

COSINE_STEPS = 200  # per 8 tasks, between looks at their gradients, each of which costs a backward pass per task
HYPERPARAMETERS = {"seed", "monitor", "ema", "model", "weighting", "gradients", "optimizer", "scheduler"}


class TrainingHooks(LightningModule):
    """Trains `network`, and keeps `average`, the moving average of its weights."""

    epoch_sums: Tensor  # [2, T]: each task's summed loss and its rows, so far this epoch

    def __init__(
        self,
        network: Network,
        settings: TrainingSettings,
        stage: Stage,
        monitor: Monitor,
        batch_size: int,
        transform: Transform | None = None,
        own_trainer: bool = False,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.stage = stage
        self.monitor = monitor
        self.transform = transform
        self.rows_per_step = batch_size  # which sets the default learning rate
        self.own_trainer = own_trainer  # the user's; in polytask's runs the History callback does the logging
        self.schema = network.schema
        self.network = network
        for backbone in tuned_backbones(network):
            backbone.freeze_lower_layers()
        self._is_plain = not stage.penalties and not stage.loss  # those may read any row of a table, or draw at random
        self.row_updates = RowUpdates(network, settings.sparse_lr, enabled=self._is_plain)
        self.average = WeightAverage(network, settings.ema)
        self.register_state_dict_post_hook(_complete_state)
        self.register_load_state_dict_pre_hook(_take_over_state)
        self.objective = Objective(network, settings, stage)
        self.register_buffer("epoch_sums", torch.zeros(2, len(self.schema.tasks)))
        self._has_backbone = isinstance(network, BackboneNetwork)
        self._seeds = StepSeeds(derive(settings.seed, stage.name), self.objective.weighting, self._has_backbone)

        self.rows_seen = 0
        self.step_metrics: Metrics = {}  # of the current step; empty unless it is one that reports
        self.sharing_metrics: Metrics = {}  # likewise: the use of the gates, and cosines between tasks' gradients
        self.val_metrics: Metrics = {}
        self._epoch_metrics: Metrics | None = None
        self._step: Step | None = None
        self._loss: StepLoss | None = None
        self._latest_losses: Tensor | None = None
        self._compiled: CompiledObjective | None = None
        self._reports = False
        self._next_cosines = 0
        self._loaders = LoaderScores(self.schema)
        self._meetings: Meetings | None = None

    def averaged_network(self) -> Network:
        """The network, which holds the averaged weights from now until the next training step."""
        self.average.apply()
        return self.network

    # Setting up

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if str(trainer.precision) in NOT_FLOAT32:
            raise PolytaskError(
                f"precision={trainer.precision} is not supported, because weights stay in float32. "
                "Use 32-true, bf16-mixed or 16-mixed."
            )
        if not isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy):
            raise PolytaskError(f'{type(trainer.strategy).__name__} is not supported. Use strategy="ddp".')
        self._here = RankInfo(trainer.global_rank, trainer.world_size, trainer.num_devices)
        self.objective.world_size = trainer.world_size
        draws_late = not self._is_plain or self.objective.aggregator is not None
        self._seeds.reseed_before_weighting(draws_late or trainer.world_size > 1)
        if isinstance(self.network.encoder, BackboneEncoder):
            self.network.encoder.update_copies()

    def configure_callbacks(self) -> list[Callback]:
        return [self.average]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        network, task_count = self.network, len(self.schema.tasks)
        trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
        learned_weights = list(self.objective.weighting.parameters())
        backbones = backbone_groups(network)
        of_backbones = {each for group in backbones for each in group["params"]}
        others = [each for each in trained.values() if each not in of_backbones]
        groups: list[dict[str, Any]] = [{"params": [*others, *self.objective.moving_along.parameters()]}, *backbones]
        if learned_weights:
            groups.append({"params": learned_weights, "weight_decay": 0.0})
        optimizer = build_optimizer(self.settings.optimizer, groups, self.rows_per_step)
        for group in optimizer.param_groups:
            group["lr"] *= self.stage.lr_scale
        warm_up_backbones(optimizer, lambda: self.trainer.global_step)

        owners = {value: network.owners[name] for name, value in trained.items() if name in network.owners}
        owners |= {value: list(range(task_count)) for value in learned_weights}
        guard = ActiveSlices if network.routes and ActiveSlices.suits(optimizer) else IdleGuard
        self.guard = guard(optimizer, owners, task_count)
        if type(self.objective.weighting).end_step is not Weighting.end_step:
            optimizer.register_step_post_hook(self._after_optimizer_step)
        scheduler = scheduler_config(self.settings.scheduler, optimizer, self._step_count)
        return {"optimizer": optimizer, "lr_scheduler": scheduler} if scheduler else optimizer

    def _step_count(self) -> int:
        steps = self.trainer.estimated_stepping_batches
        if not 0 <= steps < math.inf:
            raise PolytaskError(
                f"{title('scheduler', self.settings.scheduler)} needs to know how long training takes. "
                "Set the trainer's max_epochs or, for a loader without a length, its max_steps."
            )
        return int(steps)

    def on_train_start(self) -> None:
        trainer = self.trainer
        validates = trainer.enable_validation or self.stage.epochs is not None
        if not validates and any(needs_validation(each.scheduler) for each in trainer.lr_scheduler_configs):
            raise PolytaskError(
                f"{title('scheduler', self.settings.scheduler)} follows the validation score, and nothing is "
                "validated. Give validation rows, or use scheduler=cosine."
            )
        if self.settings.compile:
            cuda_graphs = self.device.type == "cuda" and trainer.accumulate_grad_batches == 1
            self._compiled = CompiledObjective(self.objective, cuda_graphs)
        self.row_updates.begin()
        if self._has_backbone:
            self.objective.pools_lone_tasks = trainer.accumulate_grad_batches > 1
            self._meetings = self._meetings_to_require()
        self.on_train_epoch_start()  # which Lightning leaves out when it resumes within an epoch
        for logger in self.loggers if self.own_trainer else ():
            logger.log_hyperparams(self.settings.model_dump(mode="json", include=HYPERPARAMETERS))

    def _meetings_to_require(self) -> Meetings | None:
        tasks, settings = len(self.schema.tasks), self.settings
        if self.objective.weighting.compares_tasks:
            return Meetings(tasks, f"weighting={settings.weighting['name']}", "Or use weighting=uncertainty or dwa.")
        if self.objective.aggregator:
            fix = "Or set the Trainer's accumulate_grad_batches, so that a step spans batches of several tasks."
            return Meetings(tasks, f"gradients={settings.gradients['name']}", fix)
        return None

    def on_train_epoch_start(self) -> None:
        self.objective.find_shared(self.network)  # the user may have frozen or unfrozen layers
        loader = self.trainer.train_dataloader
        if isinstance(loader, StepLoader):
            if loader.entire_space != self.settings.model["entire_space"]:
                raise PolytaskError(
                    "This loader labels funnels otherwise than the model needs. Call fit(module, datamodule=data)."
                )
            loader.follow(self.trainer)

    def _is_from_table(self, batch: Any) -> bool:
        from_table = isinstance(batch, Step | WholeSplit)
        if from_table == self._has_backbone:
            built_for = "loader of (x, {task: labels})" if self._has_backbone else "TableDataModule"
            raise PolytaskError(f"This module was built for a {built_for}. Give the Trainer that.")
        return from_table

    # A training step, in the order of its hooks

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0 and self.epoch_sums.any():  # resumed from an epoch's last step, whose end Lightning skips
            self._close_epoch()
        self.average.withdraw()
        self._step = step = self._as_step(batch)
        self._seeds.start_step(self.current_epoch, batch_idx, self._here.rank, self.device)
        self.guard.active |= step.active
        if self._meetings:
            self._count_meeting(self._meetings, step, batch_idx)
        self.rows_seen += step.rows
        self._reports = batch_idx % self.report_period == 0

    def _count_meeting(self, meetings: Meetings, step: Step, batch_idx: int) -> None:
        """A weighting sees one batch at a time. A gradient method sees all that add up to the optimiser's step."""
        trainer = self.trainer
        self.objective.ends_step = (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        if self.objective.weighting.compares_tasks:
            meetings.count(step.active)
        elif self.objective.ends_step:
            meetings.count(self.guard.active)

    def _as_step(self, batch: Any) -> Step:
        if self._is_from_table(batch):
            return batch
        entire_space = self.settings.model["entire_space"]
        return step_from(batch, self.schema, entire_space, self.device, self.objective.world_size)

    def training_step(self, batch: Any, batch_idx: int = 0) -> Tensor:
        """The loss of a batch. All that reads from the device or seeds a generator is in the hooks around this."""
        step = batch if isinstance(batch, Step) else self._step or self._as_step(batch)
        if self._compiled and step.rows == self.rows_per_step and not self._takes_cosines:
            self._loss = self._compiled(self.network, step)
        else:  # an epoch's shorter last batch is not worth compiling, and a compiled step has only one backward pass
            self._loss = self.objective(self.network, step)
        return self._loss.total

    def on_before_backward(self, loss: Tensor) -> None:
        assert self._step is not None and self._loss is not None
        step, per_task = self._step, self._loss.per_task
        self._latest_losses = losses = per_task.detach()
        self.epoch_sums.add_(torch.stack([losses * step.counts, step.counts]))
        self._epoch_metrics = None
        if self._reports:
            self._report_step(step, per_task)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self.guard.save(optimizer)
        if self.row_updates.tables:
            loss_scale = self._scaler.scale(self.epoch_sums.new_ones(())) if self._scaler else None
            group = optimizer.param_groups[0]
            scheduled = group["lr"] / group["initial_lr"] if group.get("initial_lr") else 1.0
            self.row_updates.step(loss_scale, scheduled, self._here)

    def _after_optimizer_step(self, *_: Any) -> None:
        """The batch once more, with the same dropout and precision, so that only the step changes its losses."""
        assert self._step is not None and self._latest_losses is not None
        self._seeds.repeat_step(self._here.rank)
        with self.trainer.precision_plugin.train_step_context():
            self.objective.end_step(self.network, self._step, self._latest_losses)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimiser under mixed precision, since it leaves the gradients scaled."""
        if not gradient_clip_val:
            return
        if self._scaler and optimizer.defaults.get("fused"):
            self._scaler.unscale_(optimizer)
        Precision().clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm or "norm")  # type: ignore[arg-type]

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        """What scales the loss under 16-mixed."""
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):  # see `after_validation`
            scheduler.step()

    def on_train_batch_end(self, *_: Any) -> None:
        self._seeds.end_step()
        self._step = self._loss = None
        if self._reports:
            self.step_metrics, self.sharing_metrics = {}, {}
        if self.trainer.is_last_batch:  # callbacks end their epoch before the module does
            self.average.apply()
            reporting.show_to_callbacks(self.trainer, self.epoch_metrics())

    def on_train_epoch_end(self) -> None:
        self.require_sound()
        if self._meetings:
            self._meetings.require_some()
        if self._has_backbone:
            self._require_all_optimised()
        self._publish(self.epoch_metrics())
        self._close_epoch()

    def _require_all_optimised(self) -> None:
        optimised = {weight for group in self.trainer.optimizers[0].param_groups for weight in group["params"]}
        for name, weight in self.network.named_parameters():
            if weight.requires_grad and weight.grad is not None and weight not in optimised:
                raise PolytaskError(
                    f"{name} was unfrozen after training began, so the optimiser does not move it. Unfreeze with "
                    "Lightning's BaseFinetuning callback, or between two calls of fit."
                )

    def on_train_end(self) -> None:
        self.row_updates.end()
        self.network.zero_grad()

    def _close_epoch(self) -> None:
        self.objective.weighting.end_epoch(self._epoch_losses())
        self.epoch_sums.zero_()

    # Reporting

    @property
    def report_period(self) -> float:
        """The steps from one look at the losses to the next. Between them nothing is read back from the device."""
        return int(self.trainer.log_every_n_steps) or math.inf  # type: ignore[attr-defined]

    @property
    def _takes_cosines(self) -> bool:
        is_detailed = len(self.schema.tasks) <= DETAILED_TASKS and not self.own_trainer
        return self._reports and is_detailed and self.global_step >= self._next_cosines

    def _report_step(self, step: Step, per_task: Tensor) -> None:
        self._require_finite(self.epoch_sums[0])
        tasks = self.schema.tasks
        is_detailed = len(tasks) <= DETAILED_TASKS
        losses = TaskLosses(per_task.detach(), step.counts > 0)
        self.step_metrics = reporting.loss_metrics("step", self.schema, self.objective, losses, is_detailed)
        self._publish(self.step_metrics)
        if self.own_trainer:
            return
        cosines = {}
        if self._takes_cosines:
            self._next_cosines = self.global_step + COSINE_STEPS * math.ceil(len(tasks) / 8)
            cosines = self.objective.cosines(per_task, step)
        self.sharing_metrics = {f"cosine/{tasks[a].name}/{tasks[b].name}": value for (a, b), value in cosines.items()}
        self.sharing_metrics |= reporting.gate_metrics(self.network)

    def _epoch_losses(self) -> TaskLosses:
        sums, counts = self.epoch_sums
        return TaskLosses(sums / counts.clamp_min(1), counts > 0)

    def epoch_metrics(self) -> Metrics:
        """The mean training losses so far in this epoch, and the tasks' weights."""
        if self._epoch_metrics is None:
            losses = self._epoch_losses()
            self._epoch_metrics = reporting.loss_metrics("train", self.schema, self.objective, losses, by_task=True)
        return self._epoch_metrics

    def _publish(self, metrics: Metrics) -> None:
        reporting.show_to_callbacks(self.trainer, metrics)
        for logger in self.loggers if self.own_trainer else ():
            logged = reporting.for_loggers(metrics, self.schema) | {"epoch": self.current_epoch}
            logger.log_metrics(logged, self.global_step)
            logger.save()

    def _require_finite(self, losses: Tensor) -> None:
        tasks = zip(self.schema.tasks, losses.tolist(), strict=True)
        if broken := [repr(task.name) for task, loss in tasks if not math.isfinite(loss)]:
            raise PolytaskError(
                f"The loss of {listing(broken, 5)} became NaN or infinite in epoch {self.current_epoch + 1}. "
                "The last good checkpoint is kept. Lower optimizer.lr, or set trainer.gradient_clip_val=1."
            )

    def require_sound(self) -> None:
        """The latest step may have spoilt the weights, which no loss shows yet. Its largest loss gets the blame."""
        losses, self._latest_losses = self._latest_losses, None
        if losses is None:  # no step since the last look
            return
        self._require_finite(self.epoch_sums[0])
        trained = [each.detach() for each in self.network.parameters() if each.requires_grad]
        if trained and not torch.stack(torch._foreach_norm(trained, math.inf)).isfinite().all():
            self._require_finite(torch.where(losses == losses.max(), math.nan, 0))

    # Checkpoints

    @property
    def _method_settings(self) -> str:
        """The stored state of a gradient method is for the same method, with the same settings."""
        return repr(sorted(self.settings.gradients.items()))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.require_sound()
        ours = checkpoint.setdefault("polytask", {})
        ours["counters"] = [self.rows_seen, self._next_cosines]
        if aggregator := self.objective.aggregator:
            ours["gradients"] = {"settings": self._method_settings, "state": aggregator.state()}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        ours = checkpoint["polytask"]
        self.rows_seen, self._next_cosines = ours["counters"]
        if self.objective.aggregator and ours.get("gradients", {}).get("settings") == self._method_settings:
            self.objective.aggregator.restore(ours["gradients"]["state"])


def _complete_state(module: TrainingHooks, state_dict: dict[str, Any], prefix: str, _: Any) -> None:
    state.complete(state_dict, prefix, module.average, module.schema)


def _take_over_state(module: TrainingHooks, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    state.take_over(state_dict, prefix, module.average, module.schema)
