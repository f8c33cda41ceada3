from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task


@WEIGHTINGS.register("uncertainty")
class Uncertainty(Weighting):
    """Weighs each task by a learned log variance s (Kendall, Gal and Cipolla 2018).

    A term is exp(-s) L / 2 + s / 2 for squared error, and exp(-s) L + s / 2 for classification. The total may be
    negative. At the optimum, exp(s) of a regression task is its error variance, in scaled units.
    """

    factor: Tensor

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__(tasks)
        self.log_variance = nn.Parameter(torch.zeros(len(tasks)))
        self.register_buffer("factor", torch.tensor([task.likelihood_factor for task in tasks]))

    def forward(self, losses: TaskLosses) -> Tensor:
        s = self.log_variance
        return (self.factor * torch.exp(-s) * losses.values + s / 2) * losses.present
