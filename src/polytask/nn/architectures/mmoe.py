from collections.abc import Sequence

from torch import Tensor, nn

from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture, per_task
from polytask.nn.base import ExpertName, GateName
from polytask.nn.mixture import Parts
from polytask.nn.sizing import BY_SHAPE
from polytask.tasks.base import Task


@MODELS.register("mmoe")
class MMoE(Architecture):
    """Multi-gate mixture of experts (Ma et al. 2018): y_k = h_k(sum_i g_k(x)_i f_i(x)).

    With `levels` > 1 it is the multi-layer MMoE of Tang et al. 2020: below the last level there is a gate
    per expert of the next level, whose mix is that expert's input. Every gate reads x.
    """

    default_settings = BY_SHAPE | {"routing": True}

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        experts: Count = 4,
        levels: Count = 1,
        hidden: Layers = (32,),
        expert: ExpertName = "mlp",
        gate: GateName = "softmax",
        dropout: Rate = 0.0,
        gate_dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        parts = Parts(expert, gate, dropout, gate_dropout)
        self.width = hidden[-1]
        widths = [width] + [self.width] * (levels - 1)
        self.experts = nn.ModuleList(parts.experts(experts, in_width, hidden) for in_width in widths)
        self.gates = nn.ModuleList(parts.mixture(experts, width, experts) for _ in range(levels - 1))
        self.gates.append(per_task(parts.mixture(len(tasks), width, experts)))

    def forward(self, x: Tensor) -> Tensor:
        mixed = x
        for experts, gates in zip(self.experts, self.gates, strict=True):
            mixed = gates(x, experts(mixed).unsqueeze(0))
        return mixed
