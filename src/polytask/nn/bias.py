"""Implements `data.bias`: in training, a learned number for each value, such as a position, is added to the outputs.

The rest of the network then need not explain that effect, and predicts without it (Zhao et al. 2019).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.nn.ownership import per_task
from polytask.schema import Schema

PACE = 8.0  # it learns sooner than the network, which would otherwise take the effect for that of the items


class Effects(nn.Module):
    def __init__(self, tasks: int, outputs: int, slots: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(tasks, outputs, slots))


class BiasTerm(nn.Module):
    """Adds the effect. Its mean over the training rows is zero, so without it a row is at an average position."""

    INPUT = "bias"
    starts: Tensor
    shares: Tensor

    def __init__(self, schema: Schema, output_layers: Sequence[nn.Module] | nn.ModuleList) -> None:
        super().__init__()
        *starts, slots = accumulate((feature.slots for feature in schema.inputs[self.INPUT]), initial=0)
        self.effects = nn.ModuleList(
            per_task(Effects(*layer.get_parameter("bias").shape, slots), layer.__dict__["owners"])  # type: ignore[call-arg]
            for layer in output_layers
        )
        self.register_buffer("starts", torch.tensor(starts), persistent=False)
        self.register_buffer("shares", torch.zeros(slots))
        self.in_evaluation_too = False

    def prepare(self, training: Inputs) -> None:
        places = (training[self.INPUT] + self.starts).flatten()
        self.shares.copy_(places.bincount(minlength=len(self.shares)) / training.rows)

    def forward(self, outputs: list[Tensor], inputs: Inputs) -> list[Tensor]:
        """Shifts `outputs`, which has a tensor [tasks, W, members B] for each output layer."""
        if not self.training and not self.in_evaluation_too:
            return outputs
        places = (inputs[self.INPUT] + self.starts).T
        shifted = []
        for y, effects in zip(outputs, self.effects, strict=True):
            table = PACE * effects.get_parameter("table")
            effect = table[:, :, places].sum(2) - (table * self.shares).sum(2, keepdim=True)
            shifted.append(y + effect.repeat(1, 1, y.shape[2] // inputs.rows))
        return shifted


@contextmanager
def as_logged(network: nn.Module) -> Iterator[None]:
    """Adds the effect in evaluation too. Validation labels have it, so without it a biased checkpoint would win."""
    terms = [module for module in network.modules() if isinstance(module, BiasTerm)]
    for term in terms:
        term.in_evaluation_too = True
    try:
        yield
    finally:
        for term in terms:
            term.in_evaluation_too = False
