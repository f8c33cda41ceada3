"""Encoded rows as a plain matrix, for the models that have no embeddings."""

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.schema import Schema


class Design(nn.Module):
    """Maps `Inputs` to [B, width], float64 unless it is cast: numbers, then marks for missing ones, categories and list items.

    A missing number is the median. A category outside its column's `levels` commonest is all zeros, and of two
    categories only the rarer has a column. `center` and `scale` are then applied to every column.
    """

    gaps: Tensor
    columns: Tensor
    slots: Tensor
    center: Tensor
    scale: Tensor

    def __init__(self, schema: Schema, levels: int, gaps: list[int]) -> None:
        super().__init__()
        self.settings = {"levels": levels, "gaps": gaps}  # `gaps` are the numbers that training saw missing
        self.levels = [range(1 + (n == 3), min(n, levels + 1)) for n in schema.categorical]
        self.items = [range(1, min(n, levels + 1)) for n, _ in schema.lists]
        self.lengths = [length for _, length in schema.lists]
        pairs = torch.tensor([(at, slot) for at, slots in enumerate(self.levels) for slot in slots]).long().view(-1, 2)
        for name, value in {"gaps": torch.tensor(gaps).long(), "columns": pairs[:, 0], "slots": pairs[:, 1]}.items():
            self.register_buffer(name, value, persistent=False)
        self.width = schema.numeric + len(gaps) + len(pairs) + sum(map(len, self.items))
        self.register_buffer("center", torch.zeros(self.width, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(self.width, dtype=torch.float64))

    def forward(self, inputs: Inputs) -> Tensor:
        parts = []
        if inputs.numeric.shape[1]:
            parts.append(inputs.numeric.masked_fill(inputs.numeric.isnan(), 0))
        if len(self.gaps):
            parts.append(inputs.numeric.index_select(1, self.gaps).isnan())
        if len(self.slots):
            parts.append(inputs.categorical.index_select(1, self.columns) == self.slots)
        for slots, items in zip(self.items, inputs.lists.split(self.lengths, 1) if self.items else (), strict=True):
            parts.append((items[:, :, None] == torch.arange(slots.start, slots.stop, device=items.device)).sum(1))
        return (torch.cat([part.to(self.center.dtype) for part in parts], 1) - self.center) / self.scale
