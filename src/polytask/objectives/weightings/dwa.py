from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.settings import Positive
from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task


@WEIGHTINGS.register("dwa")
class DynamicWeightAverage(Weighting):
    """Minimises sum_k w_k L_k, with w = T softmax(r / temperature) (Liu, Johns and Davison 2019).

    r_k is task k's mean loss in the last epoch over that in the one before, and 1 until there are two.
    """

    ratio: Tensor
    previous: Tensor

    def __init__(self, tasks: Sequence[Task], *, temperature: Positive = 2.0) -> None:
        super().__init__(tasks)
        self.temperature = temperature
        self.register_buffer("ratio", torch.ones(len(tasks)))
        self.register_buffer("previous", torch.zeros(len(tasks)))

    def forward(self, losses: TaskLosses) -> Tensor:
        return len(self.ratio) * (self.ratio / self.temperature).softmax(0) * losses.values

    def end_epoch(self, losses: TaskLosses) -> None:
        self.ratio.copy_(torch.where(losses.present & (self.previous > 0), losses.values / self.previous, 1))
        self.previous.copy_(losses.values)
