from collections.abc import Sequence

import torch
from torch import Tensor, nn

from polytask.core.settings import Layers, Rate, Strength
from polytask.nn import MODELS, Architecture, BatchedLinear, per_task
from polytask.nn.architectures.cross_stitch import near_identity
from polytask.tasks.base import Task


class SluiceLayer(nn.Module):
    """Maps [1 or T, width, B] to [T, 2 * size, B]. Subspace 2k is task k's shared one, and 2k + 1 its private one."""

    def __init__(self, tasks: int, width: int, size: int, dropout: float, share: float) -> None:
        super().__init__()
        self.linear = BatchedLinear(2 * tasks, width, size)
        self.dropout = nn.Dropout(dropout)
        is_shared = torch.arange(2 * tasks) % 2 == 0
        self.alpha = nn.Parameter(near_identity(is_shared.outer(is_shared)))
        self.beta = nn.Parameter(torch.full((tasks, 1, 1), share))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the next layer's input, and this layer's term of the output."""
        mixed = torch.einsum("kj,jhb->khb", self.alpha, self.dropout(self.linear(x).relu()))
        mixed = mixed.unflatten(0, (-1, 2)).flatten(1, 2)
        return mixed, self.beta * mixed


def _overlap(weight: Tensor) -> Tensor:
    return (weight[0::2] @ weight[1::2].mT).to(weight.dtype).square().sum()


@MODELS.register("sluice")
class Sluice(Architecture):
    """Sluice networks (Ruder, Bingel, Augenstein and Søgaard 2017): cross-stitch over subspaces, and a mix of layers.

    In layer l, task k has a shared and a private subspace s, each `hidden[l]` wide:

        h_ks = relu(W_ks u_k + b_ks),    next u_k = [sum_jt alpha_(ks, jt) h_jt for s = shared, private]
        y_k = tower_k(sum_l beta_kl u_k after layer l)
        penalty = orthogonality * sum over layers and tasks of |W_(k, shared) W_(k, private)'|_F^2

    All of the 2T x 2T matrix alpha is learned. It starts as a cross-stitch among the shared subspaces and as the
    identity on the private ones. beta starts even.

    Departures: the layers are feed-forward and share the encoder, and a layer narrower than the widest is padded
    with zeros for the sum.
    """

    def __init__(
        self,
        width: int,
        tasks: Sequence[Task],
        *,
        hidden: Layers = (16, 16),
        orthogonality: Strength = 0.01,
        dropout: Rate = 0.0,
    ) -> None:
        super().__init__(width, tasks)
        shapes = zip([width, *(2 * size for size in hidden[:-1])], hidden, strict=True)
        layers = (SluiceLayer(len(tasks), before, size, dropout, 1 / len(hidden)) for before, size in shapes)
        self.layers = per_task(nn.ModuleList(layers))
        self.orthogonality = orthogonality
        self.width = 2 * max(hidden)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.orthogonality:
            overlaps = [_overlap(layer.weight) for layer in self.modules() if isinstance(layer, BatchedLinear)]
            self.penalty = self.orthogonality * torch.stack(overlaps).sum()
        terms = []
        for layer in self.layers:
            x, term = layer(x)
            terms.append(nn.functional.pad(term, (0, 0, 0, self.width - term.shape[1])))
        return sum(terms[1:], terms[0])
