"""Computes a training step's loss: forward pass, masked losses, weighting, gradient method and penalties."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, distributed, nn

from polytask.core.batch import Batch
from polytask.nn.network import Network
from polytask.objectives import GRADIENTS, WEIGHTINGS, TaskLosses
from polytask.objectives.jacobians import correction, jacobian, noting_outputs
from polytask.objectives.losses import CellLosses
from polytask.objectives.method_state import ResumableMethod
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings
from polytask.training.stage import Stage

TaskLossList = Tensor | Sequence[Tensor]  # [T], each task's mean loss before weighting, still in the autograd graph
COSINE_NUMBERS = 30_000_000  # of a larger network, only so many of the last shared ones enter the cosines


@dataclass(frozen=True)
class StepLoss:
    total: Tensor  # the scalar to minimise
    own: TaskLossList

    @property
    def per_task(self) -> Tensor:
        return _stacked(self.own)


class Objective(nn.Module):
    """Maps a network and a step's batch to the loss.

    With `gradients=sum` it reads nothing back from the device, seeds nothing and takes no branch on data, so it
    compiles to one graph. The gradient methods and GradNorm run a backward pass for each task that has labels.
    """

    def __init__(self, network: Network, settings: TrainingSettings, stage: Stage) -> None:
        super().__init__()
        self.entire_space = settings.model["entire_space"]
        self.weighting = WEIGHTINGS.build(settings.weighting, network.schema.tasks)
        method = GRADIENTS.build(settings.gradients)
        self.aggregator = None if method is None else ResumableMethod(method)
        self.on_features = method is not None and settings.gradients["wrt"] == "features"
        self.penalties, self.own_loss = stage.penalties, [stage.loss]
        self.moving_along = nn.ModuleList(
            part for part in (*stage.penalties, stage.loss) if isinstance(part, nn.Module)
        )
        self.find_shared(network)
        self.world_size, self.loss_scale = 1, 1.0

    def find_shared(self, network: Network) -> None:
        trained = (name for name, weight in network.named_parameters() if weight.requires_grad)
        shared = [name for name in trained if name not in network.owners]
        self.shared = list(map(network.get_parameter, shared))
        self.above_encoder = [network.get_parameter(name) for name in shared if not name.startswith("encoder.")]

    def forward(self, network: Network, step: Step) -> StepLoss:
        features: list[Tensor] = []
        with noting_outputs(network.encoder, features) if self.on_features else nullcontext():
            own = self.task_losses(network, step)
        total = self.total(network, own, step, features)
        for penalty in network.take_penalties():
            total = total + penalty
        for stage_penalty in self.penalties:
            total = total + stage_penalty(network)
        return StepLoss(total, own)

    @abstractmethod
    def task_losses(self, network: Network, step: Step) -> TaskLossList:
        """Runs the network, and returns each task's mean loss over the rows of all ranks."""

    def as_losses(self, network: Network, own: TaskLossList, step: Step, values: Tensor) -> TaskLosses:
        return TaskLosses(values, step.counts > 0, lambda: self._gradient_norms(network, own, step))

    def total(self, network: Network, own: TaskLossList, step: Step, features: list[Tensor]) -> Tensor:
        """Weighs the losses, and lets the gradient method act on the shared parameters or on the encoder's output."""
        values = _stacked(own)
        terms = self.weighting(self.as_losses(network, own, step, values))
        shared = self.above_encoder if self.on_features else self.shared
        if not self.aggregator or not (shared or self.on_features) or len(step.tasks) < 2:
            return terms.sum()
        (slopes,) = torch.autograd.grad(terms.sum(), values, retain_graph=True)
        weighted = slopes * values.detach()
        return terms.sum() + correction(
            self.aggregator, terms, weighted, step.tasks, shared, features, self.world_size, self.loss_scale
        )

    @torch.no_grad()
    def end_step(self, network: Network, step: Step, before: Tensor) -> None:
        """Shows the weighting what the optimiser's step has done to the losses of its batch."""
        after = _stacked(self.task_losses(network, step))
        network.take_penalties()
        self.weighting.end_step(TaskLosses(before, step.counts > 0), TaskLosses(after, step.counts > 0))

    def _gradient_norms(self, network: Network, own: TaskLossList, step: Step) -> Tensor:
        zeros = torch.zeros_like(step.counts)
        layer = [weight for weight in network.last_shared() if weight.requires_grad]
        if not layer or not step.tasks:
            return zeros
        gradients = jacobian([own[task] for task in step.tasks], layer, self.world_size)
        norms = iter(gradients.norm(dim=1))
        return torch.stack([next(norms) if active else zeros[0] for active in step.active.tolist()])

    def cosines(self, own: TaskLossList, step: Step) -> dict[tuple[int, int], float]:
        """Compares each two tasks' gradients on the shared parameters. It must be called before the backward pass."""
        tasks = step.tasks
        if not self.shared or len(tasks) < 2:
            return {}
        sizes = accumulate(weight.numel() for weight in reversed(self.shared))
        last = self.shared[-max(sum(size <= COSINE_NUMBERS for size in sizes), 1) :]
        gradients = jacobian([own[task] for task in tasks], last, self.world_size)
        units = nn.functional.normalize(gradients.double())
        matrix = (units @ units.T).tolist()
        return {(a, b): matrix[i][j] for i, a in enumerate(tasks) for j, b in enumerate(tasks) if i < j}

    def weights(self, losses: TaskLosses) -> Tensor:
        """Returns each task's weight, which under any weighting is the slope of the total in that task's loss."""
        with torch.enable_grad():
            values = losses.values.clone().requires_grad_()
            total = self.weighting.eval()(TaskLosses(values, losses.present)).sum()
        self.weighting.train()
        return torch.autograd.grad(total, values)[0]


class RowObjective(Objective):
    """Takes the losses of all tasks from one masked batch of encoded rows."""

    def __init__(self, network: Network, settings: TrainingSettings, stage: Stage) -> None:
        super().__init__(network, settings, stage)
        self.cell_losses = CellLosses(network.schema, self.entire_space, learns_noise=stage.loss is None)
        if self.cell_losses.bounds and stage.loss is None:
            self.moving_along.append(self.cell_losses.bounds)

    def task_losses(self, network: Network, step: Step) -> Tensor:
        own_loss, batch = self.own_loss[0], step.batch
        cells = self._cell_losses(network, batch) if own_loss is None else own_loss(network, batch)
        sums = batch.per_task(cells, network.schema.group_count)
        if self.world_size > 1:  # the sum over all ranks, with a gradient that DDP's averaging turns into that sum's
            whole = sums.detach().clone()
            distributed.all_reduce(whole)
            sums = whole + self.world_size * (sums - sums.detach())
        return sums / step.counts.clamp_min(1)

    def _cell_losses(self, network: Network, batch: Batch) -> Tensor:
        """Averages the members' own losses, since the loss of their mean would let them rely on each other."""
        if network.members == 1:
            return self.cell_losses(network(batch.inputs), batch)
        inputs = batch.inputs.replace(group=batch.inputs.group.repeat(network.members))
        if network.schema.exposures:
            inputs = inputs.replace(exposure=inputs["exposure"].repeat(network.members, 1))
        member_rows = batch.with_labels_mapped(inputs, lambda tensor: torch.cat([tensor] * network.members))
        cells = self.cell_losses(network.of_members(batch.inputs), member_rows)
        return cells.unflatten(1, (network.members, -1)).mean(1)


def _stacked(own: TaskLossList) -> Tensor:
    return own if isinstance(own, Tensor) else torch.stack(list(own))
