"""Routes each task to one of several networks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.nn.inheriting import Inheriting
from polytask.nn.network import Network
from polytask.nn.ownership import spread
from polytask.schema import Schema
from polytask.trained.model import Model
from polytask.trained.modules import MODULES

SAMPLE = 4096  # rows on which two networks are compared


class Routed(nn.Module):
    """Takes task k's outputs from the network `route[k]`."""

    network_of: Tensor  # [O, G]

    def __init__(self, schema: Schema, members: Sequence[nn.Module], route: Sequence[int]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)  # the networks, under the name that stored models have
        self.settings = {"name": "routed", "members": [network.settings for network in members], "route": list(route)}
        self.register_buffer("network_of", _by_output(schema, torch.tensor(route)), persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        wanted = self.network_of[:, inputs.group]
        outputs = self.members[0](inputs)
        for index, network in list(enumerate(self.members))[1:]:
            outputs = torch.where(wanted == index, network(inputs), outputs)
        return outputs


MODULES.register("network")(Network)
MODULES.register("inheriting")(Inheriting)


@MODULES.register("routed")
def routed(schema: Schema, *, members: list[dict[str, Any]], route: list[int]) -> Routed:
    return Routed(schema, [MODULES.build(network, schema) for network in members], route)


def _by_output(schema: Schema, per_task: Tensor) -> Tensor:
    """Spreads a value per task [T] over the outputs [O, G]."""
    widths = torch.tensor([target.width for target in schema.targets])
    return per_task.view(len(schema.targets), -1).repeat_interleave(widths, 0)


@dataclass(frozen=True)
class Specialists:
    """Holds a shared network, and versions of it that were trained on for one task each.

    A version is folded into the first network where that changes no other task's outputs, as with a tower.
    Otherwise it stays a network of its own, which costs a forward pass.
    """

    shared: Model
    sample: Inputs
    members: tuple[Network, ...]
    route: tuple[int, ...]

    @classmethod
    def of(cls, shared: Model, inputs: Inputs) -> Self:
        sample = inputs.take(torch.arange(0, inputs.rows, max(inputs.rows // SAMPLE, 1)))
        return cls(shared, sample, (cast(Network, shared.module),), (0,) * len(shared.schema.tasks))

    @property
    def model(self) -> Model:
        alone = len(self.members) == 1
        module = self.members[0] if alone else Routed(self.shared.schema, self.members, self.route)
        return replace(self.shared, module=module.eval())

    @torch.no_grad()
    def with_own(self, task: int, version: Model) -> Self:
        first, own = self.members[0], cast(Network, version.module)
        marked = torch.arange(len(self.route)) == task
        folded = copy.deepcopy(first)
        for name, tasks in own.owners.items():
            parameter = folded.get_parameter(name)
            parameter.copy_(torch.where(spread(marked, tasks, parameter), own.get_parameter(name), parameter))
        cells = _by_output(first.schema, marked)[:, self.sample.group]
        if torch.equal(folded(self.sample), torch.where(cells, own(self.sample), first(self.sample))):
            return replace(self, members=(folded, *self.members[1:]))
        route = (*self.route[:task], len(self.members), *self.route[task + 1 :])
        return replace(self, members=(*self.members, own), route=route)
