import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from polytask.core.errors import PolytaskError, count
from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedMLP
from polytask.tasks.base import Task
from polytask.tasks.checks import task_index


def _stated(tasks: Sequence[Task], layers: int, depths: Mapping[str, int]) -> list[int]:
    found = [layers] * len(tasks)
    for name, depth in depths.items():
        found[task_index(tasks, name, "model.depths")] = depth
        if depth > layers:
            raise PolytaskError(
                f"model.depths puts {name!r} at depth {depth}, but model.hidden has {count(layers, 'layer')}. "
                "Lower the depth, or add layers."
            )
    return found


def _spread(tasks: Sequence[Task], layers: int) -> list[int]:
    parents = {task.name: task.given for task in tasks}

    def step(name: str) -> int:
        return 1 + step(parent) if (parent := parents.get(name)) else 0

    rank = {name: place for place, name in enumerate(sorted(parents, key=step), 1)}
    return [math.ceil(rank[task.name] * layers / len(tasks)) for task in tasks]


@MODELS.register("hierarchical")
class Hierarchical(Architecture):
    """Low-level tasks at lower layers (Søgaard and Goldberg 2016): y_k = h_k(f_d(... f_1(x))), with d task k's depth.

    `depths` counts layers from 1, and a task that it leaves out sits at the top. With no `depths`, the tasks are
    taken as listed from low-level to high-level, later funnel steps last, and the r-th of T leaves an L-layer
    trunk at depth ceil(r L / T).

    Layers above the deepest task are not built. The towers are all as wide, so a narrower exit is padded with zeros.
    """

    exits: Tensor  # each task's layer, from 0

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (64, 32),
        depths: dict[str, Count] | None = None,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        found = _stated(tasks, len(hidden), depths) if depths else _spread(tasks, len(hidden))
        self.settled = {"depths": {task.name: depth for task, depth in zip(tasks, found, strict=True)}}
        hidden = hidden[: max(found)]
        shapes = pairwise([width, *hidden])
        self.layers = nn.ModuleList(BatchedMLP(1, before, [size], dropout) for before, size in shapes)
        self.lowest = min(found) - 1
        self.register_buffer("exits", torch.tensor(found) - 1, persistent=False)
        self.width = max(hidden[self.lowest :])

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for layer in self.layers:
            x = layer(x)
            outputs.append(x)
        padded = [nn.functional.pad(h, (0, 0, 0, self.width - h.shape[1])) for h in outputs[self.lowest :]]
        return torch.cat(padded).index_select(0, self.exits - self.lowest)
