from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task


@WEIGHTINGS.register("random")
class RandomWeights(Weighting):
    """Minimises sum_k w_k L_k, with w = softmax(z) and z ~ N(0, I) drawn at every step (Lin, Ye, Zhang and Tsang 2022).

    The softmax is over the tasks present. The logs show the weights' expected value.
    """

    compares_tasks = True

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__(tasks)
        self.task_count = len(tasks)
        self.drawn: Tensor | None = None

    def draw(self, device: torch.device) -> None:
        drawn = torch.randn(self.task_count, device=device)
        self.drawn = self.drawn.copy_(drawn) if self.drawn is not None and self.drawn.device == drawn.device else drawn

    def forward(self, losses: TaskLosses) -> Tensor:
        if not self.training:
            z = torch.zeros_like(losses.values)
        else:
            z = torch.randn_like(losses.values) if self.drawn is None else self.drawn
        return z.masked_fill(~losses.present, -1e9).softmax(0) * losses.values
