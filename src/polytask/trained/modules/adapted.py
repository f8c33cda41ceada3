"""Holds a meta-learned network, with a version of its parameters for each value of the task column."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from polytask.core.batch import Inputs
from polytask.nn.adapters import Adaptable
from polytask.schema import Schema
from polytask.trained.modules import MODULES

MODULES.register("adaptable")(Adaptable)


class Adapted(nn.Module):
    """Predicts with a task's row of `versions` [G, P]. An unseen task gets the start that all were adapted from."""

    exportable = False
    takes_unseen_tasks = True
    versions: Tensor

    def __init__(self, network: Adaptable, versions: Tensor) -> None:
        super().__init__()
        self.network, self.settings = network, {"name": "adapted", "network": network.settings}
        self.register_buffer("versions", versions)

    def forward(self, inputs: Inputs) -> Tensor:
        outputs = inputs.numeric.new_zeros(self.network.schema.offsets[-1], inputs.rows)
        for group in inputs.group.unique().tolist():
            rows = (inputs.group == group).nonzero().flatten()
            own = self.network.unpacked(self.versions[group]) if group < len(self.versions) else {}
            ungrouped = inputs.take(rows).replace(group=torch.zeros_like(rows))
            outputs[:, rows] = functional_call(self.network, own, (ungrouped,))
        return outputs


@MODULES.register("adapted")
def stored_adapted(schema: Schema, *, network: dict[str, Any]) -> Adapted:
    start = Adaptable(schema.ungrouped(), **{key: network[key] for key in ("encoder", "model", "adapter")})
    return Adapted(start, torch.zeros(schema.group_count, len(start.start())))
