from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Literal, cast

import torch
from torch import Tensor, nn

from polytask.core.settings import Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedLinear, BatchedMLP, per_task
from polytask.nn.copies import Copies
from polytask.nn.positions import batch_first, width_first
from polytask.tasks.base import Task

BORROWED = 0.1  # the share of a column's mix that starts out on the other columns
KEY_WIDTH = 8


def near_identity(allowed: Tensor) -> Tensor:
    """Returns rows that sum to 1, with BORROWED spread evenly over the other columns that `allowed` opens to each."""
    others = allowed.float().fill_diagonal_(0)
    others *= BORROWED / others.sum(1, keepdim=True).clamp_min(1)
    return others + torch.diag(1 - others.sum(1))


class Stitch(nn.Module):
    """Computes out_k = sum_j A_kj h_j over the columns j that `allowed` opens to k."""

    allowed: Tensor

    def __init__(self, allowed: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(near_identity(allowed))
        self.register_buffer("allowed", allowed, persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        return torch.einsum("kj,jhb->khb", self.weight.masked_fill(~self.allowed, 0), h)


class AttentionStitch(nn.Module):
    """Mixes the columns with a matrix that is computed for each row."""

    allowed: Tensor

    def __init__(self, allowed: Tensor, width: int) -> None:
        super().__init__()
        self.query = BatchedLinear(len(allowed), width, KEY_WIDTH)
        self.key = BatchedLinear(len(allowed), width, KEY_WIDTH)
        self.bias = nn.Parameter(near_identity(allowed).log().where(allowed, 0))
        self.register_buffer("allowed", allowed, persistent=False)

    def forward(self, h: Tensor) -> Tensor:
        scores = torch.einsum("kdb,jdb->bkj", self.query(h) * KEY_WIDTH**-0.5, self.key(h))
        weights = (scores + self.bias.where(self.allowed, -torch.inf)).softmax(2)
        return torch.einsum("bkj,jhb->khb", weights, h).contiguous()


def stitch_for(tasks: int, width: int, direction: str, mix: str) -> nn.Module:
    every = torch.ones(tasks, tasks, dtype=torch.bool)
    allowed = {"both": every, "forward": every.tril(), "backward": every.triu()}[direction]
    return Stitch(allowed) if mix == "matrix" else AttentionStitch(allowed, width)


class StitchedStages(nn.Module):
    """Gives each task a copy of every stage, and mixes their outputs. Every task's loss trains them all."""

    def __init__(
        self, stages: Sequence[nn.Module], widths: Sequence[int], tasks: int, *, direction: str, mix: str
    ) -> None:
        super().__init__()
        self.tasks = tasks
        self.stages = nn.ModuleList(Copies(stage, tasks) for stage in stages)
        self.stitches = per_task(nn.ModuleList(stitch_for(tasks, width, direction, mix) for width in widths))

    def forward(self, x: Any) -> list[Tensor]:
        columns = [x] * self.tasks
        for stage, stitch in zip(self.stages, self.stitches, strict=True):
            outputs = [cast(Copies, stage).run(task, column) for task, column in enumerate(columns)]
            stacked = torch.stack([width_first(output) for output in outputs])
            columns = [batch_first(mixed).contiguous() for mixed in stitch(stacked.flatten(2)).view(stacked.shape)]
        return columns


@MODELS.register("cross_stitch")
class CrossStitch(Architecture):
    """Cross-stitch networks (Misra, Shrivastava, Gupta and Hebert 2016): a column per task, mixed after each layer.

        h_k = relu(W_k u_k + b_k),    next u_k = sum_j A_kj h_j

    Each layer's T x T matrix A is learned, and starts with 0.9 on the diagonal and 0.1 spread over the rest of
    the row. `direction=forward` keeps j <= k, so that a task reads only those listed before it, and `backward`
    keeps j >= k. Only the activations are one-way: a reader's loss still trains the columns that it reads.

    `mix=attention`, which is not in the paper, computes A for each row, at T x T numbers a row and layer:
    A_kj = softmax_j(q_k(h_k) . k_j(h_j) / sqrt(8) + c_kj), with linear q and k of width 8, and c starting at the
    log of the matrix above.

    Departures: one A per layer rather than per channel, and the columns share the encoder and start untrained.
    On a backbone that is given as stages, the columns are copies of those, as in the paper.
    """

    in_stages: ClassVar = StitchedStages

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (32, 32),
        direction: Literal["both", "forward", "backward"] = "both",
        mix: Literal["matrix", "attention"] = "matrix",
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        self.layers = per_task(nn.ModuleList())
        self.stitches = per_task(nn.ModuleList())
        for before, size in pairwise([width, *hidden]):
            self.layers.append(BatchedMLP(len(tasks), before, [size], dropout))
            self.stitches.append(stitch_for(len(tasks), size, direction, mix))
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        for layer, stitch in zip(self.layers, self.stitches, strict=True):
            x = stitch(layer(x))
        return x
