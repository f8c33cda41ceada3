from collections.abc import Sequence

from torch import Tensor, nn

from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture, per_task
from polytask.nn.base import ExpertName, GateName
from polytask.nn.mixture import Parts
from polytask.nn.sizing import BY_SHAPE
from polytask.tasks.base import Task


class Level(nn.Module):
    """Runs one level of customised gate control. Gates list own experts first, then the shared ones."""

    def __init__(
        self, width: int, tasks: int, own: int, shared: int, hidden: Sequence[int], parts: Parts, last: bool
    ) -> None:
        super().__init__()
        self.tasks = tasks
        self.own = per_task(parts.experts(tasks * own, width, hidden))
        self.shared = parts.experts(shared, width, hidden)
        self.gates = per_task(parts.mixture(tasks, width, own + shared))
        self.shared_gate = None if last else parts.mixture(1, width, tasks * own + shared)

    def forward(self, x_tasks: Tensor, x_shared: Tensor) -> tuple[Tensor, Tensor | None]:
        own, shared = self.own(x_tasks), self.shared(x_shared).unsqueeze(0)
        mixed = self.gates(x_tasks, own.unflatten(0, (self.tasks, -1)), shared)
        return mixed, None if self.shared_gate is None else self.shared_gate(x_shared, own.unsqueeze(0), shared)


@MODELS.register("ple")
class PLE(Architecture):
    """Progressive layered extraction (Tang, Liu, Zhao and Gong 2020): CGC, stacked.

    At each level, task k's gate reads task k's input and mixes its own and the shared experts; the mix is
    its input at the next level. Every level but the last has one more gate, over all experts, whose mix
    alone feeds the next level's shared experts.
    """

    default_settings = BY_SHAPE | {"routing": True}

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        levels: Count = 2,
        own_experts: Count = 1,
        shared_experts: Count = 2,
        hidden: Layers = (32,),
        expert: ExpertName = "mlp",
        gate: GateName = "softmax",
        dropout: Rate = 0.0,
        gate_dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        parts = Parts(expert, gate, dropout, gate_dropout)
        self.width = hidden[-1]
        self.levels = nn.ModuleList(
            Level(in_width, len(tasks), own_experts, shared_experts, hidden, parts, last=level == levels)
            for level, in_width in enumerate([width] + [self.width] * (levels - 1), 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        x_tasks = x_shared = x
        for level in self.levels:
            x_tasks, x_shared = level(x_tasks, x_shared)
        return x_tasks
