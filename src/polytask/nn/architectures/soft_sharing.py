from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from polytask.core.settings import Layers, Rate, Strength
from polytask.nn import MODELS, Architecture, BatchedMLP, per_task
from polytask.tasks.base import Task

SMOOTHING = 1e-8


def squared_distance(rows: Tensor) -> Tensor:
    return (rows - rows.mean(0)).square().sum()


def trace_norm(rows: Tensor) -> Tensor:
    """Uses the T x T Gram matrix, which is far cheaper than an SVD but needs float64 for small singular values."""
    precise = rows.double()
    gram = (precise @ precise.T).nan_to_num(0, 0, 0)  # a diverged run is the trainer's to report, not LAPACK's
    return (torch.linalg.eigvalsh(gram).clamp_min(0) + SMOOTHING).sqrt().sum().to(rows.dtype)


@MODELS.register("soft_sharing")
class SoftSharing(Architecture):
    """Soft sharing: y_k = h_k(f_k(x)), a trunk per task, with a penalty that ties matching layers.

    With M the matrix whose row k is one layer's flattened weights in task k, the penalty is `strength` times the
    sum over layers of

        l2:          sum_k |M_k - mean row|^2 = sum_(j<k) |M_j - M_k|^2 / T    (after Duong et al. 2015)
        trace_norm:  sum_i sqrt(sigma_i(M)^2 + 1e-8)                           (after Yang and Hospedales 2017)

    The 1e-8 keeps the gradient finite where M loses rank. All trunks start from the same weights, so that their
    units correspond. Biases and towers are not tied.

    The encoder is one module, shared outright and not penalised, since weights can only be compared between
    layers that read the same features. So `strength=0` is not `single_task`, which has an encoder per task.
    """

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (64, 32),
        penalty: Literal["l2", "trace_norm"] = "l2",
        strength: Strength = 0.01,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        self.trunks = per_task(BatchedMLP(len(tasks), width, hidden, dropout))
        for parameter in self.trunks.parameters():
            parameter.data[1:] = parameter.data[0]
        self.tie = {"l2": squared_distance, "trace_norm": trace_norm}[penalty]
        self.strength = strength
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.strength:
            weights = [value for name, value in self.trunks.named_parameters() if name.endswith("weight")]
            self.penalty = self.strength * torch.stack([self.tie(weight.flatten(1)) for weight in weights]).sum()
        return self.trunks(x)
