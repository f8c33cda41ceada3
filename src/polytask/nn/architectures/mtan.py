from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from polytask.core.settings import Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedLinear, BatchedMLP, per_task
from polytask.nn.positions import batch_first, is_map, width_first
from polytask.tasks.base import Task

NARROWING = 4  # an attention's hidden layer is this much narrower than what it masks
OPEN = 2.0  # the first logit of a mask, which so lets most of a pretrained feature through


class Attention(nn.Module):
    """Masks one layer's shared features for every task: sigmoid(W2 relu(W1 [shared; the task's earlier ones]))."""

    def __init__(self, tasks: int, earlier_width: int, width: int) -> None:
        super().__init__()
        self.hidden = BatchedMLP(tasks, width + earlier_width, [max(width // NARROWING, 8)])
        self.logits = BatchedLinear(tasks, self.hidden.width, width)
        nn.init.constant_(self.logits.bias, OPEN)

    def forward(self, shared: Tensor, earlier: Tensor | None) -> Tensor:
        """Maps `shared` [1, D, N] and `earlier` [T, its width, N] to [T, D, N]."""
        x = shared if earlier is None else torch.cat([shared.expand(len(earlier), -1, -1), earlier], 1)
        return self.logits(self.hidden(x)).sigmoid() * shared


def attentions(tasks: int, widths: Sequence[int]) -> nn.ModuleList:
    return per_task(nn.ModuleList(Attention(tasks, *shape) for shape in pairwise([0, *widths])))


class AttendedStages(nn.Module):
    """Runs the shared stages once. A task's features are averaged down where a stage makes the map smaller."""

    def __init__(self, stages: Sequence[nn.Module], widths: Sequence[int], tasks: int) -> None:
        super().__init__()
        self.stages, self.attentions = nn.ModuleList(stages), attentions(tasks, widths)

    def forward(self, x: Any) -> list[Tensor]:
        own = None  # [T, D, B, *grid]
        for stage, attention in zip(self.stages, self.attentions, strict=True):
            x = stage(x)
            shared = width_first(x)
            earlier = None if own is None else _on_grid_of(shared, own).flatten(2)
            own = attention(shared.flatten(1)[None], earlier).unflatten(2, shared.shape[1:])
        assert own is not None
        return [batch_first(features) for features in own]


def _on_grid_of(shared: Tensor, own: Tensor) -> Tensor:
    if own.shape[2:] == shared.shape[1:]:
        return own
    if shared.ndim == 2:
        return own.flatten(3).mean(3)
    pooled = nn.functional.interpolate(own.flatten(0, 1), shared.shape[2:], mode="area" if is_map(shared) else "linear")
    return pooled.unflatten(0, own.shape[:2])


@MODELS.register("mtan")
class MTAN(Architecture):
    """The multi-task attention network (Liu, Johns and Davison 2019): one shared trunk, which each task masks.

        p_j = f_j(p_(j-1)),    a_kj = p_j * sigmoid(W2_kj relu(W1_kj [p_j; a_k(j-1)]))

    Task k's head reads its last a_k. The f_j are the `hidden` layers, or the stages of a backbone that is given so.

    Departures: a mask reads a stage's output, since its inner layers are not known; there is no batch normalisation;
    and a_k(j-1) is averaged down to the next grid, where the paper has a convolution.
    """

    in_stages: ClassVar = AttendedStages

    def __init__(self, width: int, tasks: Sequence[Task], *, hidden: Layers = (64, 32), dropout: Rate = 0.0) -> None:
        super().__init__(width, tasks)
        shapes = pairwise([width, *hidden])
        self.layers = nn.ModuleList(BatchedMLP(1, before, [size], dropout) for before, size in shapes)
        self.attentions = attentions(len(tasks), hidden)
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        own = None
        for layer, attention in zip(self.layers, self.attentions, strict=True):
            x = layer(x)
            own = attention(x, own)
        assert own is not None
        return own
