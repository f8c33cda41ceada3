import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from polytask.core.settings import Count, Layers, Rate, Strength
from polytask.nn import MODELS, Architecture, BatchedMLP, Penalised, per_task
from polytask.tasks.base import Task

TEMPERATURE = 2 / 3
LOW, HIGH = -0.1, 1.1  # the stretch that lets a switch reach exactly 0 and 1


class Switches(Penalised):
    """Computes out_j = sum_i z_ji u_i, from [inputs, H, B] to [outputs, H, B]."""

    def __init__(self, outputs: int, inputs: int, strength: float) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(1 + 0.1 * torch.randn(outputs, inputs))  # each is open in 93% of the draws
        self.strength = strength

    def forward(self, u: Tensor) -> Tensor:
        logits: Tensor = self.log_alpha
        if self.training:
            self.penalty = self.strength * (logits - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid().sum()
            logits = (logits + torch.rand_like(logits).logit(1e-6)) / TEMPERATURE
        switches = (logits.sigmoid() * (HIGH - LOW) + LOW).clamp(0, 1)
        return torch.einsum("ji,ihb->jhb", switches, u)


@MODELS.register("snr")
class SNR(Architecture):
    """Sub-network routing (Ma, Zhao, Chen, Li, Hong and Chi 2019), in its form SNR-Aver.

    Every entry of `hidden` is a layer of sub-networks u_i = relu(W_i v_i + b_i), the first of which reads x.
    Sub-network j of the next layer, or task j's tower after the last, reads v_j = sum_i z_ji u_i. The switches z
    are hard-concrete (Louizos, Welling and Kingma 2018), drawn once per training step:

        z = clip(1.2 s - 0.1, 0, 1),    s = sigmoid((log alpha + logit(U)) / (2/3)),    U uniform on (0, 1)
        penalty = strength * sum P(z > 0) = strength * sum sigmoid(log alpha + (2/3) log 11)

    In evaluation s = sigmoid(log alpha). A sub-network whose switches have all closed is still computed.
    """

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        subnetworks: Count = 4,
        hidden: Layers = (32, 32),
        strength: Strength = 0.001,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        shapes = pairwise([width, *hidden])
        self.layers = nn.ModuleList(BatchedMLP(subnetworks, before, [size], dropout) for before, size in shapes)
        self.switches = nn.ModuleList(Switches(subnetworks, subnetworks, strength) for _ in hidden[1:])
        self.switches.append(per_task(Switches(len(tasks), subnetworks, strength)))
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        for layer, switches in zip(self.layers, self.switches, strict=True):
            x = switches(layer(x))
        return x
