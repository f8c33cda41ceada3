"""The one LightningModule: steps, the optimiser, the weight average and validation."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from torch import Tensor
from torch.optim import Optimizer

from polytask.core.errors import PolytaskError, listing
from polytask.core.ranks import broadcast, gathered, rank_info
from polytask.core.seeds import derive
from polytask.data.dataset import Split
from polytask.metrics.scores import Scores, score
from polytask.nn.network import Network
from polytask.objectives import TaskLosses
from polytask.predictor.outputs import infer
from polytask.stage import Stage
from polytask.training.batching.sampler import Feed
from polytask.training.batching.shards import Stream
from polytask.training.optimizers import OPTIMIZERS, IdleGuard
from polytask.training.selection import Selection
from polytask.training.settings import TrainingSettings
from polytask.training.sparse import RowUpdates
from polytask.training.step import Objective, Outcome

COSINE_STEPS = 200  # per 8 tasks, between looks at their gradients, each of which costs a backward pass per task
DETAILED_TASKS = 32  # with more, cosines are not taken, and tasks are logged one by one only per epoch


class StageModule(LightningModule):
    """Trains `network`, and validates and keeps `average`, a moving average of its weights.

    Lightning's loaders only count steps: a batch is derived from the epoch and the step's number.
    """

    epoch_sums: Tensor  # [2, T]: each task's summed loss and its rows, so far this epoch
    latest: Outcome
    scores: Scores  # of the latest validation

    def __init__(
        self,
        network: Network,
        stage: Stage,
        recipe: TrainingSettings,
        feed: Feed | Stream,
        val: Split | None,
        selection: Selection,
    ) -> None:
        super().__init__()
        self.stage, self.recipe, self.feed, self.val, self.selection = stage, recipe, feed, val, selection
        self.network = network.train()
        plain = not stage.penalties and not stage.loss  # those may read any row of a table
        self.row_updates = RowUpdates(network, recipe.sparse_lr, enabled=plain)
        unaveraged = {id(each.table): each.table for each in self.row_updates.tables}
        self.average = copy.deepcopy(network, unaveraged).requires_grad_(False)
        self.objective = Objective(network, recipe, stage)
        self.register_buffer("epoch_sums", torch.zeros(2, len(network.schema.tasks)))
        self.rows_seen = 0
        self._next_cosines = 0

    def on_fit_start(self) -> None:
        self.feed.place(self.device, self.global_rank, self.trainer.world_size)
        self.row_updates.begin()
        pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
        self._averaged = tuple(zip(*((a.detach(), b.detach()) for a, b in pairs if a is not b), strict=True))

    @property
    def period(self) -> int:
        return int(self.trainer.log_every_n_steps)  # type: ignore[attr-defined]

    def reports(self, index: int) -> bool:
        """Whether this step's figures are read back from the device."""
        return index % self.period == 0

    def training_step(self, _: int, index: int) -> Tensor:
        step, seed = self.feed(self.current_epoch, index), derive(self.feed.seed, self.current_epoch, index)
        with_cosines = (
            self.reports(index) and self.global_step >= self._next_cosines and len(step.active) <= DETAILED_TASKS
        )
        if with_cosines:
            self._next_cosines = self.global_step + COSINE_STEPS * math.ceil(len(step.active) / 8)
        self.latest = self.objective(self.network, step, seed, with_cosines)
        self.guard.active |= step.active
        self.epoch_sums += torch.stack([self.latest.losses.values * step.counts, step.counts])
        self.rows_seen += step.rows
        if self.reports(index):
            self._require_finite(self.epoch_sums[0])
        return self.latest.total

    def _require_finite(self, losses: Tensor) -> None:
        tasks = zip(self.network.schema.tasks, losses.tolist(), strict=True)
        if broken := [repr(task.name) for task, loss in tasks if not math.isfinite(loss)]:
            raise PolytaskError(
                f"The loss of {listing(broken, 5)} became NaN or infinite in epoch {self.current_epoch + 1}. "
                "The last good checkpoint is kept. Lower optimizer.lr, or set trainer.gradient_clip_val=1."
            )

    def _require_sound(self) -> None:
        """The latest step may have spoilt the weights, which no loss shows yet. Its largest loss gets the blame."""
        self._require_finite(self.epoch_sums[0])
        if not torch.stack(torch._foreach_norm(self._averaged[1], math.inf)).isfinite().all():
            values = self.latest.losses.values
            self._require_finite(torch.where(values == values.max(), math.nan, 0))

    def configure_optimizers(self) -> Optimizer:
        network, tasks = self.network, len(self.network.schema.tasks)
        trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
        learned_weights = list(self.objective.weighting.parameters())
        groups: list[dict[str, Any]] = [{"params": [*trained.values(), *self.objective.moving_along.parameters()]}]
        if learned_weights:
            groups.append({"params": learned_weights, "weight_decay": 0.0})
        optimizer = OPTIMIZERS.build(self.recipe.optimizer, groups, self.feed.batch_size)
        for group in optimizer.param_groups:
            group["lr"] *= self.stage.lr_scale
        owners = {value: network.owners[name] for name, value in trained.items() if name in network.owners}
        self.guard = IdleGuard(optimizer, owners | {value: list(range(tasks)) for value in learned_weights}, tasks)
        optimizer.register_step_post_hook(self._update_average)
        return optimizer

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        """What scales the loss under 16-mixed."""
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        self.guard.save(optimizer)
        if self.row_updates.tables:
            self.row_updates.step(self._scaler.scale(self.epoch_sums.new_ones(())) if self._scaler else None)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimiser under mixed precision, since it leaves the gradients scaled."""
        if not gradient_clip_val:
            return
        if self._scaler and optimizer.defaults.get("fused"):
            self._scaler.unscale_(optimizer)
        Precision().clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm or "norm")  # type: ignore[arg-type]

    def _update_average(self, *_: Any) -> None:
        """Early on the average looks back a tenth of the steps so far, so it never clings to the start."""
        step = self.global_step
        average, current = self._averaged
        torch._foreach_lerp_(average, current, 1 - min(self.recipe.ema, step / (step + 9)))

    def _averaged_network(self) -> Network:
        self._require_sound()
        for target, source in zip(self.average.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)
        return self.average

    def validate_now(self, epoch: int) -> None:
        val, network = self.val, self._averaged_network()
        assert val is not None
        predictions = self.stage.infer(network) if self.stage.infer else _predicted_in_shares(network, val)
        self.scores = broadcast(lambda: score(network.schema, predictions, val, only=self.selection.monitor.needs))
        self.selection.consider(network, self.scores, epoch)

    def validation_step(self, *_: Any) -> None:
        self.validate_now(self.current_epoch + 1)
        self.trainer.should_stop |= self.selection.exhausted

    def epoch_losses(self) -> TaskLosses:
        sums, counts = self.epoch_sums
        return TaskLosses(sums / counts.clamp_min(1), counts > 0)

    def end_epoch(self) -> None:
        """Lightning runs a module's own hook after the checkpoint's, which is too late; History calls this."""
        self.objective.weighting.end_epoch(self.epoch_losses())
        epoch, selection = self.current_epoch + 1, self.selection
        unjudged = [team for team, rank in enumerate(selection.ranks) if rank is None]
        if self.stage.epochs is not None:
            limits = list(self.stage.epochs) * len(unjudged)
            unjudged = [team for team in unjudged if epoch <= limits[team]]
        selection.keep(self._averaged_network(), unjudged, epoch)
        self.epoch_sums.zero_()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._require_sound()
        counters = [self.rows_seen, self._next_cosines]
        checkpoint["polytask"] = {"selection": self.selection.state_dict(), "counters": counters}

    def on_load_checkpoint(self, checkpoint: Mapping[str, Any]) -> None:
        self.selection.load_state_dict(checkpoint["polytask"]["selection"])
        self.rows_seen, self._next_cosines = checkpoint["polytask"]["counters"]


def _predicted_in_shares(network: Network, val: Split) -> np.ndarray:
    """Each rank predicts a share of the rows. What pads the last shares is cut off."""
    rank, size = rank_info().rank, -(-len(val) // rank_info().ranks)
    share = torch.from_numpy(
        infer(network.schema, network, val.rows.inputs.take(slice(rank * size, (rank + 1) * size)))
    )
    return gathered(torch.nn.functional.pad(share, (0, 0, 0, size - len(share))))[: len(val)].numpy()
