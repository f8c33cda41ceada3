"""Defines the networks that a mixture chooses among, which are the options of `model.expert=`."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from polytask.nn.base import EXPERTS, Expert
from polytask.nn.layers import BatchedLinear, BatchedMLP


@EXPERTS.register("mlp")
class MLPExpert(BatchedMLP, Expert):
    """Computes h = relu(W h + b), layer after layer."""


class ResidualBlock(nn.Module):
    def __init__(self, count: int, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.inner = BatchedMLP(count, width, [size], dropout)
        self.outer = BatchedLinear(count, size, size)
        self.skip = None if width == size else BatchedLinear(count, width, size)

    def forward(self, x: Tensor) -> Tensor:
        change = self.outer(self.inner(x))
        if self.skip is not None:
            return (change + self.skip(x)).relu()
        return (change.unflatten(0, (x.shape[0], -1)) + x.unsqueeze(1)).flatten(0, 1).relu()


@EXPERTS.register("residual")
class ResidualExpert(Expert):
    """Has a residual block (He et al. 2016) per size: h = relu(skip(h) + W2 relu(W1 h + b1) + b2).

    skip is the identity where the width stays, and a linear layer where it changes. Dropout follows the inner
    ReLU, and there is no batch normalisation.
    """

    def __init__(self, count: int, width: int, sizes: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(ResidualBlock(count, *shape, dropout) for shape in pairwise([width, *sizes])))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x)


@EXPERTS.register("cross")
class CrossExpert(Expert):
    """Stacked DCN-v2 (Wang et al. 2021): CROSSES = 2 layers x_(l+1) = c * (W_l x_l + b_l) + x_l, then an MLP.

    In the paper, x_0 and c are both the input. Here x_0 is its linear projection to the first size, so that the cost
    does not grow with the square of the input's width. And c = x_0 / sqrt(1 + mean(x_0^2)) within each row: every
    expert in a stack would otherwise triple the polynomial's degree, and `cls`, with six, would overflow.
    """

    CROSSES = 2

    def __init__(self, count: int, width: int, sizes: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.project = BatchedLinear(count, width, sizes[0])
        self.crosses = nn.ModuleList(BatchedLinear(count, sizes[0], sizes[0]) for _ in range(self.CROSSES))
        self.deep = BatchedMLP(count, sizes[0], sizes, dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        factor = x * (1 + x.square().mean(1, keepdim=True)).rsqrt()
        for cross in self.crosses:
            x = factor * cross(x) + x
        return self.deep(x)
