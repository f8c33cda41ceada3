"""Runs many small layers as one batched product."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "silu": nn.functional.silu}


class BatchedLinear(nn.Module):
    """Runs `count` independent linear layers, from [G, in_features, B] to [count, out_features, B].

    G divides `count`, and consecutive layers read the same input. Each starts as `nn.Linear` would.

    Args:
        count: The number of layers.
        in_features: The width of each one's input.
        out_features: The width of each one's output.

    Example:
        ```python
        BatchedLinear(3, 8, 4)(torch.randn(1, 8, 100))  # [3, 4, 100]
        ```
    """

    def __init__(self, count: int, in_features: int, out_features: int) -> None:
        super().__init__()
        bound = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(count, out_features, in_features).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(count, out_features).uniform_(-bound, bound))
        self.known: list[tuple[Tensor, Tensor]] = []  # an input whose output `fusion` has computed already

    def forward(self, x: Tensor) -> Tensor:
        count, out_features, in_features = self.weight.shape
        for source, product in self.known:
            if source is x:
                return product.view(count, out_features, -1)
        sources = x.shape[0]
        if sources == count:  # without the views below, each of which is a step of the backward pass
            return torch.baddbmm(self.bias.unsqueeze(2), self.weight, x)
        y = torch.baddbmm(self.bias.view(sources, -1, 1), self.weight.view(sources, -1, in_features), x)
        return y.view(count, out_features, -1)


class BatchedMLP(nn.Module):
    """Runs `count` independent stacks of linear, activation and dropout. With no `sizes` it is the identity.

    Args:
        count: The number of stacks.
        in_features: The width of each one's input.
        sizes: The widths of its layers.
        dropout: The rate after each layer.

    Example:
        ```python
        BatchedMLP(3, 8, [16, 4])(torch.randn(1, 8, 100))  # [3, 4, 100]
        ```
    """

    def __init__(self, count: int, in_features: int, sizes: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(BatchedLinear(count, *shape) for shape in pairwise([in_features, *sizes]))
        self.width = [in_features, *sizes][-1]
        self.dropout = dropout
        self.activation = "relu"  # a network sets it from `model.activation`

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = ACTIVATIONS[self.activation](layer(x))
            if self.dropout:
                x = nn.functional.dropout(x, self.dropout, self.training)
        return x
