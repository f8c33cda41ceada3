"""The optimisers (`optimizer=`), and keeping the slices of idle tasks still under any of them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from polytask.core.registry import Registry
from polytask.core.settings import Positive, Rate, Strength
from polytask.nn.ownership import spread
from polytask.training.targets import TARGET, build_target

Groups = list[dict[str, Any]]
Betas = tuple[Rate, Rate]

OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", __name__)


def _adam_rate(batch_size: int) -> float:
    """Grows with the root of the batch size, as the gradient's noise falls: 0.0014 at 32 rows, 0.008 at 1,024."""
    return 0.00025 * math.sqrt(min(batch_size, 1024))


@OPTIMIZERS.register("adamw")
def adamw(
    groups: Groups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.1,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Adam with decoupled weight decay."""
    return torch.optim.AdamW(
        groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True
    )


@OPTIMIZERS.register("adam")
def adam(
    groups: Groups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.0,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Adam, whose weight decay is an L2 term in the gradient."""
    return torch.optim.Adam(groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True)


@OPTIMIZERS.register("sgd")
def sgd(
    groups: Groups, batch_size: int, *, lr: Positive = 0.05, weight_decay: Strength = 0.0, momentum: Rate = 0.9
) -> Optimizer:
    """Stochastic gradient descent with momentum."""
    return torch.optim.SGD(groups, lr=lr, weight_decay=weight_decay, momentum=momentum)


def build_optimizer(settings: Mapping[str, Any], groups: Groups, batch_size: int) -> Optimizer:
    if TARGET in settings:
        return build_target("optimizer", settings, Optimizer, groups)
    return OPTIMIZERS.build(settings, groups, batch_size)


def owned_by(marked: Tensor, tasks: list[int], parameter: Tensor) -> Tensor:
    """Where the tasks marked in `marked` [T] own a parameter that `tasks` split. One task's may be a scalar."""
    return marked[tasks[0]].clone() if len(tasks) == 1 else spread(marked, tasks, parameter)


class IdleGuard:
    """Undoes a step on the slices of tasks that took no part in it.

    A zero gradient is not enough: momentum and weight decay would still move them.
    """

    def __init__(self, optimizer: Optimizer, owners: Mapping[nn.Parameter, list[int]], tasks: int) -> None:
        self.owners = owners
        self.active = torch.zeros(tasks, dtype=torch.bool)  # on the host, so that no step waits for the device
        self._saved: list[tuple[nn.Parameter, Tensor, Tensor, dict[str, Tensor]]] = []
        optimizer.register_step_post_hook(self._restore)

    @torch.no_grad()
    def save(self, optimizer: Optimizer) -> None:
        """Call between the backward pass and the step."""
        self._saved.clear()  # of a step that 16-mixed skipped after an overflow
        if not self.active.all():
            for parameter, tasks in self.owners.items():
                moves = owned_by(self.active, tasks, parameter).to(parameter.device, non_blocking=True)
                state = {key: value.clone() for key, value in _moments(optimizer, parameter).items()}
                self._saved.append((parameter, moves, parameter.clone(), state))
        self.active.zero_()

    @torch.no_grad()
    def _restore(self, optimizer: Optimizer, *_: Any) -> None:
        while self._saved:
            parameter, moves, before, state = self._saved.pop()
            parameter.copy_(torch.where(moves, parameter, before))
            for key, moment in _moments(optimizer, parameter).items():
                moment.copy_(torch.where(moves, moment, state.get(key, 0)))


def _moments(optimizer: Optimizer, parameter: nn.Parameter) -> dict[str, Tensor]:
    state = optimizer.state.get(parameter, {})
    return {key: value for key, value in state.items() if torch.is_tensor(value) and value.shape == parameter.shape}
