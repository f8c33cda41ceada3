from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from polytask.core.settings import Layers, Rate, Strength
from polytask.nn import MODELS, Architecture, BatchedLinear, BatchedMLP, per_task
from polytask.schema import Schema
from polytask.tasks.base import Task

SUREST = -1e-4  # the largest log probability of a step given the one before


class Transfer(nn.Module):
    """Computes the attention of all the tasks at one depth of their funnels."""

    steps: Tensor
    parents: Tensor

    def __init__(self, chains: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        count = len(chains)
        self.register_buffer("steps", torch.tensor([chain[-1] for chain in chains]), persistent=False)
        self.register_buffer("parents", torch.tensor([chain[-2] for chain in chains]), persistent=False)
        self.hand_on = BatchedMLP(count, width, [width])
        self.project = BatchedLinear(count, width, 3 * width)

    def forward(self, z: Tensor) -> Tensor:
        """Replaces those of its own tasks among all tasks' representations [T, width, B]."""
        own, before = z[self.steps], z[self.parents]
        both = torch.stack([self.project(own), self.project(self.hand_on(before))])
        value, query, key = both.chunk(3, 2)
        scores = (query * key).sum(2, keepdim=True) / own.shape[1] ** 0.5
        return z.index_copy(0, self.steps, (scores.softmax(0) * value).sum(0).to(z.dtype))


@MODELS.register("aitm")
class AITM(Architecture):
    """Adaptive information transfer (Xi et al. 2021).

    Step t has a tower q_t = f_t(x) and receives p = g(z_(t-1)). Over u in {q_t, p}, z_t = sum_u w_u h1(u), with
    w = softmax(<h2(u), h3(u)> / sqrt(width)); a first step has z = q. Its head gives y_t, the probability of
    reaching step t, and the loss gains strength * mean(max(y_t - y_(t-1), 0)).

    Departure: a step's own prediction is y_t / y_(t-1), capped just under 1, so what is trained and
    reported as reaching step t never exceeds the step before.
    """

    default_settings: ClassVar = {"tower": (), "entire_space": True}
    needs_funnel = True
    predicts_joint = True

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (64, 32),
        dropout: Rate = 0.0,
        strength: Strength = 0.6,
    ) -> None:
        super().__init__(width, tasks)
        self.width, self.strength = hidden[-1], strength
        self.towers = per_task(BatchedMLP(len(tasks), width, hidden, dropout))
        chains = Schema(targets=tuple(tasks)).chains
        lengths = range(2, max(map(len, chains)) + 1)
        depths = [[chain for chain in chains if len(chain) == length] for length in lengths]
        self.transfers = nn.ModuleList(
            per_task(Transfer(depth, self.width), [chain[-1] for chain in depth]) for depth in depths
        )

    def forward(self, x: Tensor) -> Tensor:
        z = self.towers(x)
        for transfer in self.transfers:
            z = transfer(z)
        return z

    def link(self, outputs: Tensor, schema: Schema) -> Tensor:
        rows = list(outputs.float() if outputs.dtype.itemsize < 4 else outputs)
        reached: dict[int, Tensor] = {}
        excess = []
        for chain in sorted((chain for chain in schema.chains if len(chain) > 1), key=len):
            parent, step = schema.offsets[chain[-2]], schema.offsets[chain[-1]]
            before = reached.get(parent, logsigmoid(rows[parent]))
            given = (logsigmoid(rows[step]) - before).clamp_max(SUREST)
            reached[step] = before + given
            rows[step] = given - torch.log(1 - given.exp())
            excess.append((outputs[step].sigmoid() - outputs[parent].sigmoid()).relu().mean())
        if self.training and excess:
            self.penalty = self.strength * torch.stack(excess).sum()
        return torch.stack(rows)
