from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture
from polytask.nn.architectures.ple import Level
from polytask.nn.base import ExpertName, GateName
from polytask.nn.mixture import Parts
from polytask.tasks.base import Task


@MODELS.register("cgc")
class CGC(Architecture):
    """Customised gate control (Tang et al. 2020): y_k = h_k(sum_i g_k(x)_i f_i(x)).

    The sum runs over task k's own experts and the shared ones, never over another task's.
    """

    default_settings: ClassVar = {"routing": True}

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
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
        self.level = Level(width, len(tasks), own_experts, shared_experts, hidden, parts, last=True)
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.level(x, x)[0]
