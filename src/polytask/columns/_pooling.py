"""Ways to pool a sequence. Each maps its items' vectors [copies, D, L, B], the vector of the row's own item
[copies, D, B] and which places are filled [L, B] to one vector [copies, D, B]. That is zero for an empty sequence.
"""

import torch
from torch import Tensor, nn

HIDDEN = 16
NO_ATTENTION = -1e4  # a score that is finite in float16
SHARPNESS = 4.0


class Mean(nn.Module):
    def __init__(self, copies: int, width: int, length: int) -> None:
        super().__init__()

    def forward(self, earlier: Tensor, own: Tensor, is_filled: Tensor) -> Tensor:
        return (earlier * (is_filled / is_filled.sum(0).clamp_min(1))).sum(2)


class Attention(nn.Module):
    """As in DIN (Zhou et al. 2018), a small network scores each earlier item against the row's own.

    It reads the two vectors, their product and the item's place. Departures: the vectors' dot product and a number for
    the place are added to the score, and a softmax makes weights of the scores.
    """

    def __init__(self, copies: int, width: int, length: int) -> None:
        super().__init__()
        bound = width**-0.5
        self.of_earlier, self.of_own, self.of_product = (
            nn.Parameter(torch.empty(copies, HIDDEN, width).uniform_(-bound, bound)) for _ in range(3)
        )
        self.of_place = nn.Parameter(torch.zeros(copies, HIDDEN, length, 1))
        self.score = nn.Parameter(torch.zeros(copies, 1, HIDDEN))
        self.recency = nn.Parameter(torch.zeros(copies, length, 1))

    def forward(self, earlier: Tensor, own: Tensor, is_filled: Tensor) -> Tensor:
        products = SHARPNESS * earlier * own.unsqueeze(2)
        hidden = torch.baddbmm(self.of_earlier @ earlier.flatten(2), self.of_product, products.flatten(2))
        hidden = hidden.unflatten(2, (len(is_filled), -1)) + (self.of_own @ own).unsqueeze(2) + self.of_place
        scores = (self.score @ hidden.relu().flatten(2))[:, 0].unflatten(1, (len(is_filled), -1))
        scores = scores + products.sum(1) + SHARPNESS * self.recency
        weights = scores.masked_fill(~is_filled, NO_ATTENTION).softmax(1) * is_filled
        return (earlier * weights.unsqueeze(1)).sum(2)


POOLINGS: dict[str, type[Mean | Attention]] = {"mean": Mean, "attention": Attention}
