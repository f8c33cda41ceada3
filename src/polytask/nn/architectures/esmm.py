from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from polytask.core.settings import Layers, Rate
from polytask.nn import MODELS, Architecture, BatchedMLP, per_task
from polytask.tasks.base import Task


@MODELS.register("esmm")
class ESMM(Architecture):
    """The entire-space multi-task model (Ma et al. 2018): shared embeddings, and a network per step.

    pCTCVR = pCTR pCVR, and the loss over all impressions is CE(click, pCTR) + CE(click and purchase, pCTCVR).
    That loss is `model.entire_space=true`, which is its default and which any architecture can take.
    """

    default_settings: ClassVar = {"tower": (), "entire_space": True}
    needs_funnel = True

    def __init__(self, width: int, tasks: Sequence[Task], *, hidden: Layers = (64, 32), dropout: Rate = 0.0) -> None:
        super().__init__(width, tasks)
        self.trunks = per_task(BatchedMLP(len(tasks), width, hidden, dropout))
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.trunks(x)
