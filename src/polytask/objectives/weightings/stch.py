from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.settings import Count, Positive
from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task

LEAST_LOSS = 1e-8


@WEIGHTINGS.register("stch")
class SmoothTchebycheff(Weighting):
    """Minimises a smooth maximum of the n present tasks' relative losses (Lin et al. 2024).

        n mu log sum_k exp(r_k / mu),    r_k = log(L_k / N_k).

    For `warmup` epochs it minimises sum_k log L_k, and N_k is the mean loss in the last of them. Task k's term is r_k
    times the total's slope in it, so the terms have the total's gradient.

    Departures: the warm-up is one epoch, where LibMTL's is five, since a run here may end before that. A negative loss
    counts by its size.
    """

    compares_tasks = True
    epochs: Tensor
    nadir: Tensor

    def __init__(self, tasks: Sequence[Task], *, mu: Positive = 1.0, warmup: Count = 1) -> None:
        super().__init__(tasks)
        self.mu, self.warmup = mu, warmup
        self.register_buffer("epochs", torch.zeros(len(tasks)))
        self.register_buffer("nadir", torch.ones(len(tasks)))

    def forward(self, losses: TaskLosses) -> Tensor:
        values = losses.values.detach()
        sizes = values.abs() + LEAST_LOSS
        relative, is_warm = (sizes / self.nadir).log(), losses.present & (self.epochs >= self.warmup)
        shares = (relative / self.mu).masked_fill(~is_warm, torch.finfo(relative.dtype).min).softmax(0)
        slopes = torch.where(is_warm, is_warm.sum() * shares, 1) * losses.present
        return slopes * (relative + (losses.values - values) / sizes)

    def end_epoch(self, losses: TaskLosses) -> None:
        self.epochs.add_(losses.present)
        ends_warmup = losses.present & (self.epochs == self.warmup)
        self.nadir.copy_(torch.where(ends_warmup, losses.values.abs() + LEAST_LOSS, self.nadir))
