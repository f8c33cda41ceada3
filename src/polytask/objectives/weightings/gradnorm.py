from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polytask.core.settings import Strength
from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task


@WEIGHTINGS.register("gradnorm")
class GradNorm(Weighting):
    """Balances the lengths of the tasks' gradients (Chen, Badrinarayanan, Lee and Rabinovich 2018).

    The network minimises sum_k w_k L_k, and the weights

        sum_k | G_k - mean(G) r_k^alpha |,   G_k = w_k |grad_W L_k|,   r_k = (L_k / L_k(0)) over its mean,

    with the second term held constant and W the last shared layer. Unlike in the paper, w = T softmax(logits),
    which keeps the weights positive and their sum at T without a step that renormalises them.
    """

    needs_sharing = compares_tasks = True
    first: Tensor

    def __init__(self, tasks: Sequence[Task], *, alpha: Strength = 1.5) -> None:
        super().__init__(tasks)
        self.alpha = alpha
        self.logits = nn.Parameter(torch.zeros(len(tasks)))
        self.register_buffer("first", torch.zeros(len(tasks)))

    def forward(self, losses: TaskLosses) -> Tensor:
        present, values = losses.present, losses.values.detach()
        weights = len(values) * torch.where(present, self.logits, self.logits.detach()).softmax(0)
        terms = weights.detach() * losses.values
        if not self.training or losses.norms is None:
            return terms

        def mean(by_task: Tensor) -> Tensor:
            return (by_task * present).sum() / present.sum().clamp_min(1)

        self.first.copy_(torch.where(self.first > 0, self.first, values))
        remaining = values / self.first.clamp_min(1e-12)
        pulls = weights * losses.norms()
        target = mean(pulls.detach()) * (remaining / mean(remaining).clamp_min(1e-12)) ** self.alpha
        gaps = (pulls - target).abs() * present
        return terms + (gaps - gaps.detach())
