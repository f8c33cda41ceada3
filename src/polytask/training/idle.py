"""Keeps the slices of idle tasks still. A zero gradient is not enough: momentum and weight decay would move them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from polytask.nn.network import Network
from polytask.nn.ownership import owned_by

Owners = Mapping[nn.Parameter, list[int]]


class IdleGuard:
    """Undoes a step on the slices of tasks that took no part in it, under any optimiser."""

    def __init__(self, optimizer: Optimizer, owners: Owners, tasks: int) -> None:
        self.owners = {parameter: torch.tensor(its_tasks) for parameter, its_tasks in owners.items()}
        self.active = torch.zeros(tasks, dtype=torch.bool)  # on the host, so that no step waits for the device
        self._saved: list[tuple[nn.Parameter, Tensor, Tensor, dict[str, Tensor]]] = []
        optimizer.register_step_post_hook(self._after_step)

    @torch.no_grad()
    def save(self, optimizer: Optimizer) -> None:
        """Must be called between the backward pass and the step."""
        self._saved.clear()  # of a step that 16-mixed skipped after an overflow
        if not self.active.all():
            for parameter, tasks in self.owners.items():
                self._save(optimizer, parameter, owned_by(self.active, tasks, parameter))
        self.active.zero_()

    def _save(self, optimizer: Optimizer, parameter: nn.Parameter, moves: Tensor) -> None:
        state = {key: value.clone() for key, value in _moments(optimizer, parameter).items()}
        self._saved.append((parameter, moves.to(parameter.device, non_blocking=True), parameter.clone(), state))

    @torch.no_grad()
    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        while self._saved:
            parameter, moves, before, state = self._saved.pop()
            parameter.copy_(torch.where(moves, parameter, before))
            for key, moment in _moments(optimizer, parameter).items():
                moment.copy_(torch.where(moves, moment, state.get(key, 0)))


class ActiveSlices(IdleGuard):
    """Gives the optimiser only the active slices for its step, which saves work where most tasks are idle."""

    def __init__(self, optimizer: Optimizer, owners: Owners, tasks: int) -> None:
        super().__init__(optimizer, owners, tasks)
        self._whole: list[tuple[nn.Parameter, Tensor, Tensor, Tensor, dict[str, Tensor]]] = []

    @staticmethod
    def suits(optimizer: Optimizer) -> bool:
        """Says whether the optimiser treats every number alone, and is called even for a step that 16-mixed skips."""
        return type(optimizer) in (Adam, AdamW) and bool(optimizer.defaults["fused"])

    def _save(self, optimizer: Optimizer, parameter: nn.Parameter, moves: Tensor) -> None:
        moments = _moments(optimizer, parameter)
        if not moments or parameter.grad is None or not moves.ndim:  # the first step makes the moments, whole
            super()._save(optimizer, parameter, moves)
            return
        slices = moves.flatten().nonzero().flatten().to(parameter.device, non_blocking=True)
        weights, gradient = parameter.data, parameter.grad
        self._whole.append((parameter, slices, weights, gradient, moments))
        parameter.data = weights.index_select(0, slices)
        parameter.grad = gradient.index_select(0, slices)
        optimizer.state[parameter] |= {key: moment.index_select(0, slices) for key, moment in moments.items()}

    @torch.no_grad()
    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        super()._after_step(optimizer)
        while self._whole:
            parameter, slices, weights, gradient, moments = self._whole.pop()
            state = optimizer.state[parameter]
            state |= {key: whole.index_copy_(0, slices, state[key]) for key, whole in moments.items()}
            parameter.data = weights.index_copy_(0, slices, parameter.data)
            parameter.grad = gradient


def guard_for(optimizer: Optimizer, network: Network, weighting: nn.Module) -> IdleGuard:
    task_count = len(network.schema.tasks)
    trained = ((name, weight) for name, weight in network.named_parameters() if weight.requires_grad)
    owners = {weight: network.owners[name] for name, weight in trained if name in network.owners}
    owners |= {weight: list(range(task_count)) for weight in weighting.parameters()}
    guard = ActiveSlices if network.routes and ActiveSlices.suits(optimizer) else IdleGuard
    return guard(optimizer, owners, task_count)


def _moments(optimizer: Optimizer, parameter: nn.Parameter) -> dict[str, Tensor]:
    state = optimizer.state.get(parameter, {})
    return {key: value for key, value in state.items() if torch.is_tensor(value) and value.shape == parameter.shape}
