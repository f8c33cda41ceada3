"""Implements `model.routing`: with a task column of many values, a row runs only the parts of its own tasks.

The architecture and the heads are built as if there were no task column. Then each layer that a target owns gets a
copy for every group, and a row uses its group's. So no architecture needs to know, and shared parts see only the
row's own tasks. The copies start alike, so that what the shared parts learn suits a task that has hardly been seen.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from polytask.nn.layers import BatchedLinear

ROUTES_FROM = 64  # groups. Fetching each row's weights gains little at 32, and at 8 is slower than running all tasks

_current = threading.local()  # several threads may predict with one model


@contextmanager
def routed_by(group: Tensor) -> Iterator[None]:
    """Tells the routed layers the `group` [B] of the rows that pass while the block runs."""
    _current.group = group
    try:
        yield
    finally:
        _current.group = None


class RoutedLinear(nn.Module):
    """Holds a `BatchedLinear` for each group. The first axis runs over targets, then groups, as tasks do."""

    def __init__(self, layer: BatchedLinear, targets: int, groups: int) -> None:
        super().__init__()
        self.targets, self.groups = targets, groups
        self.weight, self.bias = (
            nn.Parameter(weights.detach().unflatten(0, (targets, -1)).repeat_interleave(groups, 0).flatten(0, 1))
            for weights in (layer.weight, layer.bias)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Maps [1 or count, D, B] to [count, H, B], as does the layer that it was made from."""
        count, width = len(self.weight) // self.groups, self.weight.shape[2]
        tasks = (_current.group + self.groups * torch.arange(self.targets, device=x.device)[:, None]).flatten()
        weight, bias = (
            parameter.view(self.targets * self.groups, -1).index_select(0, tasks)
            for parameter in (self.weight, self.bias)
        )
        rows = x.repeat_interleave(count // len(x), 0).unflatten(0, (self.targets, -1)).permute(0, 3, 1, 2)
        rows = rows.reshape(-1, 1, width)
        y = torch.bmm(rows, weight.view(rows.shape[0], -1, width).mT).view_as(bias) + bias
        return y.view(self.targets, x.shape[2], -1).mT.reshape(count, -1, x.shape[2])

    def mean_over_groups(self, parameter: Tensor) -> Tensor:
        return parameter.unflatten(0, (self.targets, self.groups, -1)).mean(1).flatten(0, 1)


def can_route(network: nn.Module, owners: Mapping[str, list[int]]) -> bool:
    """Whether tasks own nothing but linear layers."""
    return all(type(network.get_submodule(_module_of(name))) is BatchedLinear for name in owners)


def route(network: nn.Module, owners: Mapping[str, list[int]], groups: int) -> dict[str, list[int]]:
    """Gives each group a copy of the layers that the targets in `owners` have. Returns the tasks that then own them."""
    for name, targets in {_module_of(name): targets for name, targets in owners.items()}.items():
        network.set_submodule(name, RoutedLinear(network.get_submodule(name), len(targets), groups))  # type: ignore[arg-type]
    return {
        name: [target * groups + group for target in targets for group in range(groups)]
        for name, targets in owners.items()
    }


def state_of_mean_group(network: nn.Module) -> dict[str, Tensor]:
    """Returns the weights for the same network without a task column."""
    state = network.state_dict()
    for prefix, layer in network.named_modules():
        if isinstance(layer, RoutedLinear):
            state |= {name: layer.mean_over_groups(state[name]) for name, _ in layer.named_parameters(prefix)}
    return state


def _module_of(parameter: str) -> str:
    return parameter.rpartition(".")[0]
