from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from polytask.nn import MODELS, Architecture
from polytask.tasks.base import Task


@MODELS.register("hard_sharing")
class HardSharing(Architecture):
    """Puts each task's head directly on the encoder: y_k = h_k(x). It is the default on a backbone of your own.

    It is `shared_bottom` without a trunk, for an encoder that is the trunk already.
    """

    default_settings: ClassVar = {"tower": (128,)}

    def __init__(self, width: int, tasks: Sequence[Task]) -> None:
        super().__init__(width, tasks)
        self.width = width

    def forward(self, x: Tensor) -> Tensor:
        return x
