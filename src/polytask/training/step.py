"""One training step's maths: forward, masked losses, weighting, gradient method, penalties, one scalar."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from polytask.core.ranks import rank_info
from polytask.core.seeds import derive
from polytask.nn.network import Network
from polytask.objectives import GRADIENTS, WEIGHTINGS, TaskLosses
from polytask.objectives.gradients import correction, jacobian
from polytask.objectives.losses import CellLosses
from polytask.stage import Stage
from polytask.training.batching.sampler import Step
from polytask.training.settings import TrainingSettings


@dataclass(frozen=True)
class Outcome:
    total: Tensor
    losses: TaskLosses
    cosines: dict[tuple[int, int], float]  # between tasks' gradients on the shared parameters, if asked for


class Objective(nn.Module):
    def __init__(self, network: Network, recipe: TrainingSettings, stage: Stage) -> None:
        super().__init__()
        self.cell_losses = CellLosses(network.schema, recipe.model["entire_space"])
        self.weighting = WEIGHTINGS.build(recipe.weighting, network.schema.tasks)
        self.aggregator = [GRADIENTS.build(recipe.gradients)]  # in a list: it is no part of the state
        self.penalties, self.own_loss = stage.penalties, [stage.loss]
        self.moving_along = nn.ModuleList(
            each for each in (*stage.penalties, stage.loss) if isinstance(each, nn.Module)
        )
        self.shared = [p for name, p in network.named_parameters() if p.requires_grad and name not in network.owners]

    def forward(self, network: Network, step: Step, seed: int, with_cosines: bool = False) -> Outcome:
        rank, ranks, _ = rank_info()
        _seed(step.counts.device, derive(seed, rank))
        own_loss, batch = self.own_loss[0], step.batch
        cells = own_loss(network, batch) if own_loss else self.cell_losses(network(batch.inputs), batch)
        sums = step.batch.per_task(cells, network.schema.group_count)
        if ranks > 1:  # the sum over all ranks, with a gradient that DDP's averaging turns into that sum's
            distributed.all_reduce(whole := sums.detach().clone())
            sums = whole + ranks * (sums - sums.detach())
        values = sums / step.counts.clamp_min(1)
        losses = TaskLosses(values, step.counts > 0, lambda: self._norms(network, values, step))

        _seed(step.counts.device, seed)  # from here on, all ranks draw alike
        terms = self.weighting(losses)
        total = terms.sum()
        several = self.shared and int(step.active.sum()) > 1
        if several and (aggregate := self.aggregator[0]):
            total = total + correction(aggregate, [terms[task] for task in _active(step)], self.shared)
        for penalty in (*network.take_penalties(), *(each(network) for each in self.penalties)):
            total = total + penalty
        cosines = self._cosines(values, step) if several and with_cosines else {}
        return Outcome(total, TaskLosses(values.detach(), losses.present), cosines)

    def _norms(self, network: Network, values: Tensor, step: Step) -> Tensor:
        norms, layer = torch.zeros_like(values), [each for each in network.last_shared() if each.requires_grad]
        if layer:
            found = iter(jacobian([values[task] for task in _active(step)], layer).norm(dim=1))
            return torch.stack([next(found) if active else norms[0] for active in step.active.tolist()])
        return norms

    def _cosines(self, values: Tensor, step: Step) -> dict[tuple[int, int], float]:
        tasks = _active(step)
        units = nn.functional.normalize(jacobian([values[task] for task in tasks], self.shared).double())
        matrix = (units @ units.T).tolist()
        return {(a, b): matrix[i][j] for i, a in enumerate(tasks) for j, b in enumerate(tasks) if i < j}

    def weights(self, losses: TaskLosses) -> Tensor:
        """A task's weight, under any weighting, is the slope of the total in that task's loss."""
        with torch.enable_grad():
            values = losses.values.clone().requires_grad_()
            total = self.weighting.eval()(TaskLosses(values, losses.present)).sum()
        self.weighting.train()
        return torch.autograd.grad(total, values)[0]


def _active(step: Step) -> list[int]:
    return step.active.nonzero().flatten().tolist()


def _seed(device: torch.device, seed: int) -> None:
    """Cheaper than torch.manual_seed, which visits every kind of device."""
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device).manual_seed(seed)
