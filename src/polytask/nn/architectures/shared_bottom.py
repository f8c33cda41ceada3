from collections.abc import Sequence

from torch import Tensor

from polytask.core.settings import Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedMLP
from polytask.nn.sizing import BY_SHAPE
from polytask.tasks.base import Task


@MODELS.register("shared_bottom")
class SharedBottom(Architecture):
    """Hard sharing (Caruana 1997, "Multitask learning"): y_k = h_k(f(x)), one trunk f under every tower."""

    default_settings = BY_SHAPE | {"routing": True}

    def __init__(self, width: int, tasks: Sequence[Task], *, hidden: Layers = (96, 32), dropout: Rate = 0.0) -> None:
        super().__init__(width, tasks)
        self.trunk = BatchedMLP(1, width, hidden, dropout)
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.trunk(x)
