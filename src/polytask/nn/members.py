"""`model.members=k` makes k networks that share nearly all their weights, as in TabM-mini (Gorishniy et al. 2025).

Each member scales the encoded row in its own way and has its own output layer. Each is trained on its own loss, and their
predictions are averaged. Inside the network they are k times as many rows, so no architecture needs to know of them.
"""

import torch
from torch import Tensor, nn

from polytask.schema import Schema


class MemberScales(nn.Module):
    """Maps [copies, D, B] to [copies, D, k B], with a member's rows together. The scales start as random signs."""

    def __init__(self, copies: int, width: int, members: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.randint(2, (copies, width, members, 1)) * 2.0 - 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, :, None] * self.scales).flatten(2)


def own_outputs(y: Tensor, members: int) -> Tensor:
    """Keeps each member's outputs for its own rows: [T, k W, k B] becomes [T, W, k B]."""
    if members == 1:
        return y
    own = torch.eye(members, dtype=y.dtype, device=y.device)[:, None, :, None]
    return (y.unflatten(2, (members, -1)).unflatten(1, (members, -1)) * own).sum(1).flatten(2)


def mean_of_members(schema: Schema, outputs: Tensor, members: int) -> Tensor:
    """Averages [O, k B] to [O, B]. Each kind of task does so in its own way."""
    if members == 1:
        return outputs
    outputs = outputs.float() if outputs.dtype.itemsize < 4 else outputs
    widths = [target.width for target in schema.targets]
    parts = outputs.unflatten(1, (members, -1)).transpose(0, 1).split(widths, 1)
    shares = outputs.new_full((members, 1, 1), 1 / members)
    return torch.cat([target.combine(part, shares, "mean") for target, part in zip(schema.targets, parts, strict=True)])
