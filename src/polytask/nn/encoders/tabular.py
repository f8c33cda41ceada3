"""Embeddings for categories and lists, piecewise-linear embeddings for numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import PADDING, Inputs
from polytask.core.schema import Schema
from polytask.core.settings import Count, Natural
from polytask.nn.base import ENCODERS, Encoder
from polytask.nn.tables import Embedded, SparseEmbedded, look_up

SPARSE_FROM = 20_000  # slots in all, past which updating every one costs more than the rest of a step
KNOT_SAMPLE = 200_000  # rows that the bins are placed on
CLIP = 6.0  # standard deviations, for numbers that enter without bins


@ENCODERS.register("tabular")
class TabularEncoder(Encoder):
    """Every column becomes `embedding` numbers. With `bins=0` a numeric column stays one number."""

    def __init__(
        self,
        schema: Schema,
        copies: int,
        *,
        embedding: Count | None = None,
        bins: Natural | None = None,
        sparse: bool | None = None,
    ) -> None:
        super().__init__()
        assert embedding is not None and bins is not None, "sized_for fills these in"
        self.copies = copies
        self.parts = nn.ModuleDict()
        width, table = copies * embedding, SparseEmbedded if sparse else Embedded
        if schema.numeric:
            self.parts["numeric"] = Binned(schema.numeric, width, bins) if bins else Plain(schema.numeric, copies)
        if schema.categorical:
            self.parts["categorical"] = table(schema.categorical, copies, embedding)
        if schema.lists:
            self.parts["lists"] = Pooled([(table([n], copies, embedding), items) for n, items in schema.lists])
        embedded = len(schema.categorical) + len(schema.lists)
        self.width = embedded * embedding + schema.numeric * (embedding if bins else 1)

    @staticmethod
    def sized_for(schema: Schema, rows: int) -> dict[str, Any]:
        """A bin wants a thousand rows. Past 64 numeric columns, bins cost more than they find."""
        bins = min(rows // 1000, 256)
        columns = schema.numeric + len(schema.categorical) + len(schema.lists)
        return {
            "embedding": 8 if columns <= 24 else 4,
            "bins": bins if bins >= 8 and schema.numeric <= 64 else 0,
            "sparse": sum(schema.categorical) + sum(slots for slots, _ in schema.lists) >= SPARSE_FROM,
        }

    def prepare(self, inputs: Inputs) -> None:
        for part in self.parts.values():
            if isinstance(part, Binned):
                part.place_knots(inputs.numeric[:: max(inputs.rows // KNOT_SAMPLE, 1)])

    def forward(self, inputs: Inputs) -> Tensor:
        encoded = [part(getattr(inputs, name).T) for name, part in self.parts.items()]
        return torch.cat([part.reshape(self.copies, -1, inputs.rows) for part in encoded], 1)


class Pooled(nn.Module):
    """The mean of a list's vectors; zero for an empty list."""

    def __init__(self, lists: Sequence[tuple[Embedded, int]]) -> None:
        super().__init__()
        self.lengths = [length for _, length in lists]
        self.columns = nn.ModuleList(table for table, _ in lists)

    def forward(self, slots: Tensor) -> Tensor:
        means = []
        for column, items in zip(self.columns, slots.split(self.lengths), strict=True):
            present = (items != PADDING).float()
            means.append((column(items.clamp_min(0)) * (present / present.sum(0).clamp_min(1))).sum(1))
        return torch.stack(means, 1)


class Plain(nn.Module):
    """The scaled number itself. A missing one is a learned value, which starts at the median."""

    def __init__(self, columns: int, copies: int) -> None:
        super().__init__()
        self.missing = nn.Parameter(torch.zeros(copies, columns, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        return torch.where(x.isnan(), self.missing, x.clamp(-CLIP, CLIP))


class Binned(nn.Module):
    """Piecewise-linear embeddings (Gorishniy, Rubachev and Babenko 2022), at a cost that no bin adds to.

    With n bins, a value at fraction f of bin i maps to (sum_(j<i) w_j + f w_i - sum_j w_j / 2) / sqrt(n),
    and is constant beyond the outer knots. Two departures: each bin also has a free vector, so that one
    exact value can differ from its neighbours, and a missing value is the median plus a learned vector.
    """

    knots: Tensor  # [columns, bins + 1]
    per_unit: Tensor  # the share of a bin that one unit of the column covers
    scale: Tensor  # 1 / sqrt(n) on the bins in use, so that a step of the optimiser moves any column's line alike
    starts: Tensor

    def __init__(self, columns: int, width: int, bins: int) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.randn(width, columns, 1).repeat(1, 1, bins + 1))
        self.free = nn.Parameter(torch.zeros(width, columns, bins + 1))
        self.missing = nn.Parameter(torch.zeros(width, columns, 1))
        for name in ("knots", "per_unit", "scale"):
            self.register_buffer(name, torch.zeros(columns, bins + 1))
        self.register_buffer("starts", torch.arange(columns).unsqueeze(1) * (bins + 1) - 1, persistent=False)

    @torch.no_grad()
    def place_knots(self, numeric: Tensor) -> None:
        """Quantiles in which a repeated value counts by the root of its count.

        For a continuous column these are the plain quantiles. A column that is mostly zero still gets bins
        for its other values, and one with few values gets a knot on each. Spare knots repeat the first.
        """
        for knots, column in zip(self.knots, numeric.T.numpy(), strict=True):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if len(values) > len(knots):
                mass = np.sqrt(counts).cumsum()
                values = np.unique(values[np.searchsorted(mass, np.linspace(0, mass[-1], len(knots)))])
            if len(values):
                knots[:] = torch.from_numpy(np.pad(values, (len(knots) - len(values), 0), "edge"))
        gaps = self.knots.diff(append=self.knots[:, -1:])
        self.per_unit[:] = torch.where(gaps > 0, gaps.clamp_min(1e-30).reciprocal(), 0)
        root = (gaps > 0).sum(1, keepdim=True).clamp_min(1) ** -0.5
        self.scale[:] = (gaps > 0) * root
        self.steps.mul_(root)  # each line starts straight, with a rise of about 1

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        missing = x.isnan()
        x = x.masked_fill(missing, 0).maximum(self.knots[:, :1])
        slots = torch.searchsorted(self.knots, x, right=True) + self.starts
        knot, per_unit = look_up(torch.stack([self.knots, self.per_unit]).flatten(1), slots)
        steps = self.steps * self.scale
        line = steps.cumsum(2)
        at_knots = line - steps - line[:, :, -1:] / 2 + self.free
        at_knot, rise = look_up(at_knots.flatten(1), slots), look_up(steps.flatten(1), slots)
        return at_knot.addcmul(rise, (x - knot) * per_unit).addcmul(self.missing, missing.to(x.dtype))
