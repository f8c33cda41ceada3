from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task


@WEIGHTINGS.register("imtl")
class ImpartialLosses(Weighting):
    """Minimises sum_k exp(s_k) L_k - s_k, whose learned s brings every scaled loss to 1 (IMTL-L, Liu et al. 2021).

    With `gradients=imtl` it is the paper's whole method. A loss must be positive, or its s has no optimum.
    """

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__(tasks)
        self.log_scale = nn.Parameter(torch.zeros(len(tasks)))

    def forward(self, losses: TaskLosses) -> Tensor:
        return (self.log_scale.exp() * losses.values - self.log_scale) * losses.present
