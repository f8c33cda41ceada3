from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture, per_task
from polytask.nn.base import ExpertName, GateName
from polytask.nn.mixture import Parts
from polytask.tasks.base import Task


class TaskExperts(nn.Module):
    """Holds `count` experts, whose every layer but the first also reads a layer of the shared expert."""

    def __init__(self, count: int, width: int, hidden: Sequence[int], taps: Sequence[int], parts: Parts) -> None:
        super().__init__()
        self.first = parts.experts(count, width, hidden[:1])
        shapes = zip(hidden[:-1], taps, hidden[1:], strict=True)
        self.later = nn.ModuleList(parts.experts(count, own + tap, [size]) for own, tap, size in shapes)

    def forward(self, x: Tensor, taps: Sequence[Tensor]) -> Tensor:
        h = self.first(x)
        for layer, tap in zip(self.later, taps, strict=True):
            h = layer(torch.cat([h, tap.expand(h.shape[0], -1, -1)], 1))
        return h


class Block(nn.Module):
    """Puts one shared expert under two levels of task experts. Gates list own sub-networks first, then shared ones.

    With a `gate_width`, every gate reads the `x` of `forward`, which is that wide, instead of its level's input.
    """

    TAPS = (slice(None, -1), slice(1, None))  # the shared layers that each level reads

    def __init__(
        self,
        width: int,
        tasks: int,
        own: int,
        shared: int,
        hidden: Sequence[int],
        parts: Parts,
        gate_width: int | None,
        last: bool,
    ) -> None:
        super().__init__()
        self.tasks, self.gates_read_x = tasks, gate_width is not None
        shapes = zip([width, *hidden[:-1]], hidden, strict=True)
        self.shared = nn.ModuleList(parts.experts(shared, before, [size]) for before, size in shapes)
        self.levels = per_task(nn.ModuleList())
        self.gates = per_task(nn.ModuleList())
        for in_width, taps in zip((width, hidden[-1]), self.TAPS, strict=True):
            self.levels.append(
                TaskExperts(tasks * own, in_width, hidden, [shared * size for size in hidden[taps]], parts)
            )
            self.gates.append(parts.mixture(tasks, gate_width or in_width, own + shared))
        self.shared_gate = None if last else parts.mixture(1, gate_width or width, tasks * own + shared)

    def forward(self, x_tasks: Tensor, x_shared: Tensor, x: Tensor) -> tuple[Tensor, Tensor | None]:
        h, layers = x_shared, []
        for layer in self.shared:
            h = layer(h)
            layers.append(h.flatten(0, 1).unsqueeze(0))
        shared = h.unsqueeze(0)
        for level, gates, taps in zip(self.levels, self.gates, self.TAPS, strict=True):
            own = level(x_tasks, layers[taps])
            x_tasks = gates(x if self.gates_read_x else x_tasks, own.unflatten(0, (self.tasks, -1)), shared)
        if self.shared_gate is None:
            return x_tasks, None
        return x_tasks, self.shared_gate(x if self.gates_read_x else x_shared, own.unsqueeze(0), shared)


@MODELS.register("cls")
class CLS(Architecture):
    """CLS (Chen, Yu, Chen and Du 2022, doi:10.11772/j.issn.1001-9081.2021030516).

    This is our reading of the paper's text, since its equations were not available.

    One shared expert of Q = len(hidden) layers gives S_1..S_Q from x. Task k has two levels of experts, of Q
    layers each. From the level's input u, which is x at level 1:

        h_1 = f_1(u)
        h_j = f_j([h_(j-1), S_(j-1)]) at level 1, and f_j([h_(j-1), S_j]) at level 2, for j = 2..Q
        out = g_k(u)_1 h_Q + g_k(u)_2 S_Q

    Level 1's output is level 2's input, and level 2's feeds the tower. S_1 reaches only level 1's experts, S_Q only
    level 2's and the rest both, so the share rate is max(Q - 2, 0) / Q. The paper's experiments quote 2/3 for
    two-layer experts, where its definition gives 0; we follow the definition.

    With several sub-networks per expert, a task's layer reads all the shared ones concatenated, and the gate has
    a weight for each sub-network. `blocks` > 1 stacks the whole: as in PLE, the next shared input comes from a
    gate that reads the block's shared input and mixes every task's level-2 experts with S_Q.
    """

    gates_read_x: ClassVar[bool] = False

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        blocks: Count = 1,
        own_experts: Count = 1,
        shared_experts: Count = 1,
        hidden: Layers = (32, 32, 32),
        expert: ExpertName = "mlp",
        gate: GateName = "softmax",
        dropout: Rate = 0.0,
        gate_dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        parts = Parts(expert, gate, dropout, gate_dropout)
        self.width = hidden[-1]
        gate_width = width if self.gates_read_x else None
        self.blocks = nn.ModuleList(
            Block(in_width, len(tasks), own_experts, shared_experts, hidden, parts, gate_width, last=block == blocks)
            for block, in_width in enumerate([width] + [self.width] * (blocks - 1), 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x_tasks = x_shared = x
        for block in self.blocks:
            x_tasks, x_shared = block(x_tasks, x_shared, x)
        return x_tasks
