"""Holds the three ways in which a network takes numbers: plain, smooth, or in bins."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.layers import InputLayer, LayerOptions
from polytask.core.embeddings import look_up
from polytask.core.features import Feature

KNOT_SAMPLE = 200_000  # rows that the bins are placed on
QUARTILE_SAMPLE = 20_000
CLIP = 6.0  # standard deviations, for plain numbers
SOFT_CLIP = 3.0
TAIL_SIZE = 2.0  # what the end of a long tail is scaled to
ROUNDING = 1e-6  # standard deviations, by which equal numbers may differ
FAR = 1e6  # standard deviations; its square is still finite in float32
SCALE_PACE = 3.0  # a column's scale moves this much faster than a weight
FIRST_FREQUENCY = 0.1  # the deviation that they start with
WAVE_MIXES = 3


class Plain(InputLayer):
    """Passes the scaled number on. A missing one is a learned value, which starts at the median."""

    def __init__(self, columns: int, copies: int) -> None:
        super().__init__()
        self.width = columns
        self.missing = nn.Parameter(torch.zeros(copies, columns, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        return torch.where(x.isnan(), self.missing, x.clamp(-CLIP, CLIP))


class Smooth(InputLayer):
    """Clips a number softly, in units of its quartile range, and learns its scale (Holzmüller et al. 2024).

    The clip is x / sqrt(1 + (x / 3)^2), and a missing number is a learned value. With `frequencies`, each number also
    gives three learned mixes of cos(2 pi f x + phase), which let a small network bend sharply (Gorishniy et al. 2022).
    A date's trend is held within the training rows' range, since a network would carry its slope on. A feature
    with a long `tail` also gets a second soft clip added, on the tail's scale, which keeps its large values apart.
    """

    stretch: Tensor  # from the feature's own scale to its quartile range
    low: Tensor
    high: Tensor
    emphasis: Tensor  # below 1 where the encoder doubts that a column matters
    per_tail: Tensor | None  # from the feature's own scale to that of its tail; 0 if it has none that matters

    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        copies, columns, self.waves = options.copies, len(features), options.frequencies
        self.width = columns * (1 + WAVE_MIXES * bool(self.waves))
        self.is_derived = torch.tensor([feature.part != "value" for feature in features])
        self.missing = nn.Parameter(torch.zeros(copies, columns, 1))
        self.scale = nn.Parameter(torch.zeros(copies, columns, 1))
        self.register_buffer("emphasis", torch.ones(copies, columns, 1))
        for name, value in {"stretch": 1.0, "low": -FAR, "high": FAR}.items():
            self.register_buffer(name, torch.full((columns, 1), value))
        per_tail = torch.tensor([[feature.tail and TAIL_SIZE * feature.scale / feature.tail] for feature in features])
        self.register_buffer("per_tail", per_tail if per_tail.any() else None)
        if self.waves:
            self.frequencies = nn.Parameter(FIRST_FREQUENCY * torch.randn(copies, columns, self.waves, 1))
            self.phases = nn.Parameter(math.tau * torch.rand(copies, columns, self.waves, 1))
            self.mixes = nn.Parameter(
                torch.empty(copies, columns, WAVE_MIXES, self.waves).uniform_(-1, 1) / self.waves**0.5
            )

    @torch.no_grad()
    def prepare(self, training: Tensor) -> None:
        """Measures each column's quartile range. Where the quartiles are equal, half of the whole range stands in."""
        ordered = training[:: max(len(training) // QUARTILE_SAMPLE, 1)].sort(0).values  # NaN comes last
        last = ((~ordered.isnan()).sum(0) - 1).clamp_min(0)
        low, first, third, high = ordered.gather(0, (last * torch.tensor([[0], [0.25], [0.75], [1]])).round().long())
        spread = torch.where(third - first > ROUNDING, third - first, (high - low) / 2).clamp_min(1e-3)
        if self.per_tail is not None:  # the tail may have made the feature's scale far too wide for the bulk
            spread = torch.where((self.per_tail[:, 0] > 0) & (third > first), (third - first).clamp_min(1e-10), spread)
        self.stretch[:, 0] = torch.where(high > low, spread, 1).reciprocal()
        is_held = self.is_derived & (high > low)
        self.low[is_held, 0], self.high[is_held, 0] = low[is_held], high[is_held]

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        missing = x.isnan()
        held = x.masked_fill(missing, 0).maximum(self.low).minimum(self.high)
        x = _softly_clipped(held * self.stretch)
        if self.per_tail is not None:
            x = x + _softly_clipped(held * self.per_tail)
        x = torch.where(missing, self.missing, x)
        scaled = x * (self.emphasis * (1 + SCALE_PACE * self.scale))
        if not self.waves:
            return scaled
        waves = torch.addcmul(self.phases, math.tau * self.frequencies, x[:, :, None]).cos()
        return torch.cat([scaled, ((self.emphasis[..., None] * self.mixes) @ waves).flatten(1, 2)], 1)


def _softly_clipped(x: Tensor) -> Tensor:
    return x * (1 + (x / SOFT_CLIP).square()).rsqrt()


class Binned(InputLayer):
    """Embeds piecewise linearly (Gorishniy, Rubachev and Babenko 2022), at a cost that no bin adds to.

    With n bins, a value at fraction f of bin i maps to (sum_(j<i) w_j + f w_i - sum_j w_j / 2) / sqrt(n),
    and is constant beyond the outer knots. Two departures: each bin also has a free vector, so that one
    exact value can differ from its neighbours, and a missing value is the median plus a learned vector.
    """

    knots: Tensor  # [columns, bins + 1]
    per_unit: Tensor  # the share of a bin that one unit of the column covers
    scale: Tensor  # 1 / sqrt(n) on the bins in use, so that a step of the optimiser moves any column's line alike
    starts: Tensor

    def __init__(self, columns: int, options: LayerOptions) -> None:
        super().__init__()
        self.width = columns * options.embedding
        width, bins = options.copies * options.embedding, options.bins
        self.steps = nn.Parameter(torch.randn(width, columns, 1).repeat(1, 1, bins + 1))
        self.free = nn.Parameter(torch.zeros(width, columns, bins + 1))
        self.missing = nn.Parameter(torch.zeros(width, columns, 1))
        for name in ("knots", "per_unit", "scale"):
            self.register_buffer(name, torch.zeros(columns, bins + 1))
        self.register_buffer("starts", torch.arange(columns).unsqueeze(1) * (bins + 1) - 1, persistent=False)

    @torch.no_grad()
    def prepare(self, training: Tensor) -> None:
        """Places the knots at quantiles in which a repeated value counts by the root of its count.

        For a continuous column these are the plain quantiles. A column that is mostly zero still gets bins
        for its other values, and one with few values gets a knot on each. Spare knots repeat the first.
        """
        sample = training[:: max(len(training) // KNOT_SAMPLE, 1)]
        for knots, column in zip(self.knots, sample.T.numpy(), strict=True):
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
        at_knot = look_up(at_knots.flatten(1), slots)
        rise = look_up(steps.flatten(1), slots)
        return at_knot.addcmul(rise, (x - knot) * per_unit).addcmul(self.missing, missing.to(x.dtype))
