from collections.abc import Sequence

from torch import Tensor

from polytask.core.settings import Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedMLP, per_task
from polytask.nn.sizing import BY_SHAPE
from polytask.tasks.base import Task


@MODELS.register("single_task")
class SingleTask(Architecture):
    """The baseline: y_k = h_k(f_k(x_k)), an independent network per task, encoder included.

    The networks run side by side as batched products, and each is kept at its own best epoch.
    """

    default_settings = BY_SHAPE
    own_encoders = True
    independent = True

    def __init__(self, width: int, tasks: Sequence[Task], *, hidden: Layers = (64, 32), dropout: Rate = 0.0) -> None:
        super().__init__(width, tasks)
        self.trunks = per_task(BatchedMLP(len(tasks), width, hidden, dropout))
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.trunks(x)
