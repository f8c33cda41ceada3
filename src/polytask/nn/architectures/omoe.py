from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from polytask.core.settings import Count, Layers, Rate
from polytask.nn import MODELS, Architecture
from polytask.nn.base import ExpertName, GateName
from polytask.nn.mixture import Parts
from polytask.tasks.base import Task


@MODELS.register("omoe")
class OMoE(Architecture):
    """One-gate mixture of experts (Ma et al. 2018): y_k = h_k(sum_i g(x)_i f_i(x)), with the same g for every task.

    With one task it is the plain mixture of experts (Jacobs et al. 1991), mixing features instead of predictions.
    """

    default_settings: ClassVar = {"routing": True}

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        experts: Count = 4,
        hidden: Layers = (32,),
        expert: ExpertName = "mlp",
        gate: GateName = "softmax",
        dropout: Rate = 0.0,
        gate_dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        parts = Parts(expert, gate, dropout, gate_dropout)
        self.experts = parts.experts(experts, width, hidden)
        self.gate = parts.mixture(1, width, experts)
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x, self.experts(x).unsqueeze(0))
