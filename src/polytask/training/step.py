"""Computes a training step's loss: forward pass, masked losses, weighting, gradient method and penalties."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from polytask.core.batch import Batch
from polytask.nn.network import Network
from polytask.objectives import GRADIENTS, WEIGHTINGS, TaskLosses
from polytask.objectives.gradients import correction, jacobian
from polytask.objectives.losses import CellLosses
from polytask.objectives.method_state import ResumableMethod
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings
from polytask.training.stage import Stage


@dataclass(frozen=True)
class StepLoss:
    total: Tensor  # the scalar to minimise
    per_task: Tensor  # [T], each task's mean loss before weighting, still in the autograd graph


class Objective(nn.Module):
    """Maps a network and a step's batch to the loss.

    With `gradients=sum` it reads nothing back from the device, seeds nothing and takes no branch on data, so it
    compiles to one graph. The gradient methods and GradNorm run a backward pass for each task that has labels.
    """

    def __init__(self, network: Network, settings: TrainingSettings, stage: Stage) -> None:
        super().__init__()
        self.cell_losses = CellLosses(network.schema, settings.model["entire_space"])
        self.weighting = WEIGHTINGS.build(settings.weighting, network.schema.tasks)
        method = GRADIENTS.build(settings.gradients)
        self.aggregator = None if method is None else ResumableMethod(method)
        self.penalties, self.own_loss = stage.penalties, [stage.loss]
        self.moving_along = nn.ModuleList(
            part for part in (*stage.penalties, stage.loss) if isinstance(part, nn.Module)
        )
        self.find_shared(network)
        self.world_size = 1
        # Where gradients accumulate over batches of one task each, the method combines them in the last of those.
        self.pools_lone_tasks, self.ends_step = False, True
        self._lone_gradients: dict[int, Tensor] = {}

    def find_shared(self, network: Network) -> None:
        self.shared = [
            weight for name, weight in network.named_parameters() if weight.requires_grad and name not in network.owners
        ]

    def forward(self, network: Network, step: Step) -> StepLoss:
        per_task = self._task_losses(network, step)
        losses = TaskLosses(per_task, step.counts > 0, lambda: self._gradient_norms(network, per_task, step))
        terms = self.weighting(losses)
        total = terms.sum()
        if self.aggregator and self.shared:
            for zero in self._corrections(self.aggregator, terms, step):
                total = total + zero
        for penalty in network.take_penalties():
            total = total + penalty
        for stage_penalty in self.penalties:
            total = total + stage_penalty(network)
        return StepLoss(total, per_task)

    def _corrections(self, method: ResumableMethod, terms: Tensor, step: Step) -> Iterator[Tensor]:
        """Yields what makes the gradient method act on this batch's tasks, and on those that were alone in a batch."""
        tasks = _active_tasks(step)
        if len(tasks) > 1:
            matrix = jacobian([terms[task] for task in tasks], self.shared, self.world_size)
            yield correction(method, matrix, self.shared)
        elif tasks and self.pools_lone_tasks:
            gradient = jacobian([terms[tasks[0]]], self.shared, self.world_size)[0]
            self._lone_gradients[tasks[0]] = gradient + self._lone_gradients.get(tasks[0], 0)
        if self.ends_step:
            lone, self._lone_gradients = self._lone_gradients, {}
            if len(lone) > 1:
                yield correction(method, torch.stack([lone[task] for task in sorted(lone)]), self.shared)

    @torch.no_grad()
    def end_step(self, network: Network, step: Step, before: Tensor) -> None:
        """Shows the weighting what the optimiser's step has done to the losses of its batch."""
        after = self._task_losses(network, step)
        network.take_penalties()
        self.weighting.end_step(TaskLosses(before, step.counts > 0), TaskLosses(after, step.counts > 0))

    def _task_losses(self, network: Network, step: Step) -> Tensor:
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
        inputs = batch.inputs
        if network.schema.exposures:
            inputs = inputs.replace(exposure=inputs["exposure"].repeat(network.members, 1))
        member_rows = batch.with_labels_mapped(inputs, lambda tensor: torch.cat([tensor] * network.members))
        cells = self.cell_losses(network.of_members(batch.inputs), member_rows)
        return cells.unflatten(1, (network.members, -1)).mean(1)

    def _gradient_norms(self, network: Network, per_task: Tensor, step: Step) -> Tensor:
        zeros = torch.zeros_like(per_task)
        layer = [weight for weight in network.last_shared() if weight.requires_grad]
        if not layer or not step.active.any():
            return zeros
        gradients = jacobian([per_task[task] for task in _active_tasks(step)], layer, self.world_size)
        norms = iter(gradients.norm(dim=1))
        return torch.stack([next(norms) if active else zeros[0] for active in step.active.tolist()])

    def cosines(self, per_task: Tensor, step: Step) -> dict[tuple[int, int], float]:
        """Compares each two tasks' gradients on the shared parameters. It must be called before the backward pass."""
        tasks = _active_tasks(step)
        if not self.shared or len(tasks) < 2:
            return {}
        gradients = jacobian([per_task[task] for task in tasks], self.shared, self.world_size)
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


def _active_tasks(step: Step) -> list[int]:
    return step.active.nonzero().flatten().tolist()
