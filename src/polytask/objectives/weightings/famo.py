from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.settings import Positive, Strength
from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting
from polytask.tasks.base import Task

LEAST_LOSS = 1e-8
BETAS, EPSILON = (0.9, 0.999), 1e-8


@WEIGHTINGS.register("famo")
class Famo(Weighting):
    """Makes all losses fall at one rate (Liu, Feng, Stone and Liu 2023).

    With z = softmax(logits), the network minimises sum_k w_k L_k, where w_k is z_k / L_k over its sum, held constant.

    After the step, the logits take a step of Adam along J' (log L - log L_after) + gamma logits, where J is the
    softmax's Jacobian. That costs one more forward pass, however many tasks there are.
    """

    compares_tasks = True
    logits: Tensor
    moments: Tensor
    steps: Tensor

    def __init__(self, tasks: Sequence[Task], *, lr: Positive = 0.025, gamma: Strength = 0.001) -> None:
        super().__init__(tasks)
        self.lr, self.gamma = lr, gamma
        self.register_buffer("logits", torch.zeros(len(tasks)))
        self.register_buffer("moments", torch.zeros(2, len(tasks)))
        self.register_buffer("steps", torch.zeros(len(tasks)))

    def _shares(self, present: Tensor) -> Tensor:
        return self.logits.masked_fill(~present, torch.finfo(self.logits.dtype).min).softmax(0) * present

    def forward(self, losses: TaskLosses) -> Tensor:
        weights = self._shares(losses.present) / (losses.values.detach().abs() + LEAST_LOSS)
        return weights / weights.sum().clamp_min(1e-30) * losses.values

    def end_step(self, before: TaskLosses, after: TaskLosses) -> None:
        present, shares = before.present, self._shares(before.present)
        falls = ((before.values.abs() + LEAST_LOSS) / (after.values.abs() + LEAST_LOSS)).log().nan_to_num(0, 0, 0)
        gradient = shares * (falls - shares @ falls) + self.gamma * self.logits
        betas = gradient.new_tensor(BETAS)[:, None]
        moments = betas * self.moments + (1 - betas) * torch.stack([gradient, gradient.square()])
        mean, square = moments / (1 - betas ** (self.steps + 1))
        self.moments.copy_(torch.where(present, moments, self.moments))
        self.logits.sub_(present * self.lr * mean / (square.sqrt() + EPSILON))
        self.steps.add_(present)
