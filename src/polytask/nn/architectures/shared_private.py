from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.settings import Layers, Rate, Strength
from polytask.nn import MODELS, Architecture, BatchedMLP, per_task
from polytask.tasks.base import Task


def _unit(h: Tensor) -> Tensor:
    return h * (h.square().sum(1, keepdim=True) + 1e-6).rsqrt()


@MODELS.register("shared_private")
class SharedPrivate(Architecture):
    """The shared-private model (Liu, Qiu and Huang 2017): y_k = h_k([s(x), p_k(x)]), with no gate.

        penalty = orthogonality * sum_k |mean over rows of unit(s) unit(p_k)'|_F^2,   unit(v) = v / sqrt(|v|^2 + 1e-6)

    Departures from the paper's |S' P_k|_F^2: the mean keeps the penalty from growing with the batch, and the unit
    length keeps it from being met by shrinking the features. There is no adversarial task discriminator.
    """

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (32, 32),
        orthogonality: Strength = 0.0,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        self.shared = BatchedMLP(1, width, hidden, dropout)
        self.private = per_task(BatchedMLP(len(tasks), width, hidden, dropout))
        self.orthogonality = orthogonality
        self.width = 2 * hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        shared, private = self.shared(x), self.private(x)
        if self.training and self.orthogonality:
            products = _unit(private.to(x.dtype)) @ _unit(shared.to(x.dtype))[0].T
            self.penalty = self.orthogonality * (products.to(x.dtype) / x.shape[2]).square().sum()
        return torch.cat([shared.expand_as(private), private], 1)
