"""Defines two embedding tables, which both map slots [C, B] to vectors [copies * D, C, B].

The C rows of slots are those of the table's columns or, with `column`, all of that one.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from polytask.core.batch import UNKNOWN

INITIAL_SCALE = 0.1
SPARSE_SCALE = 0.01  # most rows of a large table are seen too seldom to unlearn their start


def look_up(table: Tensor, slots: Tensor) -> Tensor:
    """Looks slots [C, B] up in a table [D, V]. A gather lands in our layout [D, C, B], and its gradient is fast."""
    return table.gather(1, slots.flatten().expand(len(table), -1)).view(len(table), slots.shape[0], -1)


class Embedded(nn.Module):
    """Holds all columns' vectors in one table, which the optimiser updates whole."""

    starts: Tensor

    def __init__(self, slots: Sequence[int], copies: int, width: int) -> None:
        super().__init__()
        self.slots, (*starts, total) = slots, accumulate(slots, initial=0)
        self.table = nn.Parameter(self.start(total, copies, width))
        self.register_buffer("starts", torch.tensor(starts).unsqueeze(1), persistent=False)

    def start(self, total: int, copies: int, width: int) -> Tensor:
        return INITIAL_SCALE * torch.randn(copies * width, total)

    def grown(self, slots: Sequence[int]) -> Tensor:
        """Returns the table for columns that have more slots. A new category starts as an unknown one."""
        own = (
            torch.arange(new).where(torch.arange(new) < old, UNKNOWN)
            for old, new in zip(self.slots, slots, strict=True)
        )
        return self.table.index_select(
            1, torch.cat([start + places for start, places in zip(self.starts, own, strict=True)])
        )

    def _places(self, slots: Tensor, column: int | None) -> Tensor:
        starts = self.starts if column is None else self.starts[column]
        return slots.to(starts.dtype, memory_format=torch.contiguous_format) + starts

    def forward(self, slots: Tensor, column: int | None = None) -> Tensor:
        return look_up(self.table, self._places(slots, column))


class SparseEmbedded(Embedded):
    """Holds a table [copies, V, D] that is too large to update whole.

    While `taken` is a list, a training pass adds its slots and their rows to it, and the gradient stops there.
    """

    taken: list[tuple[Tensor, Tensor]] | None = None

    def start(self, total: int, copies: int, width: int) -> Tensor:
        return torch.empty(copies, total, width).normal_(0, SPARSE_SCALE)

    def forward(self, slots: Tensor, column: int | None = None) -> Tensor:
        copies, total, width = self.table.shape
        of_copies = total * torch.arange(copies, device=slots.device)[:, None, None]
        flat = (self._places(slots, column) + of_copies).flatten()
        rows = self.table.view(-1, width).index_select(0, flat)
        if self.taken is not None and self.training:
            rows.requires_grad_()  # on its own line, or `torch.compile` would hold on to this step's list
            self.taken.append((flat, rows))
        if self.training and rows.is_cpu and copies == 1:  # there, this product transposes faster than a copy does
            return (torch.eye(width, dtype=rows.dtype) @ rows.T).view(width, slots.shape[0], -1)
        return rows.view(copies, -1, width).transpose(1, 2).reshape(copies * width, slots.shape[0], -1)
