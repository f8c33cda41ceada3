"""Numbers: centred, scaled, and embedded piecewise-linearly."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.base import (
    ID_ROWS,
    ROLES,
    Column,
    Feature,
    FitOptions,
    InputLayer,
    LayerOptions,
    PlainColumns,
    Role,
    TrainingValues,
    UselessFeatureError,
)
from polytask.columns.encoding import FeatureEncoder
from polytask.core.embeddings import look_up
from polytask.core.errors import PolytaskError, warn
from polytask.core.outliers import Distribution, fence, range_without_outliers

RECENT_SERIAL_DATES = (36526, 51136)  # 2000 to 2040, as a spreadsheet counts days
LARGEST = 1e300  # stands for no limit, since JSON has no infinity
KNOT_SAMPLE = 200_000  # rows that the bins are placed on
CLIP = 6.0  # standard deviations, for numbers that enter without bins


class NumberEncoder(FeatureEncoder):
    def __call__(self, cells: np.ndarray) -> np.ndarray:
        feature = self.feature
        held = cells.clip(*feature["clip"]) if feature["clip"] else cells
        scaled = (held - feature["center"]) / feature["scale"]
        return np.asarray(scaled.clip(-1e30, 1e30)[:, None])  # finite in float32


@ROLES.register("numeric")
class Numeric(Role):
    parts: ClassVar = {"value": "numeric"}
    cell_type = "number"
    example = (-3.5, 0.25, 12.0, 40.75)
    precedence = -4
    key = input = "numeric"
    encoder = NumberEncoder

    def recognises(self, column: Column) -> bool:
        return column.cell_type == "number"

    def why_useless(self, column: Column) -> str | None:
        name, (filled, low, high, whole) = column.name, column.span
        if not whole:
            return None
        if RECENT_SERIAL_DATES[0] <= low < high <= RECENT_SERIAL_DATES[1]:
            warn(
                f"Column {name!r} is read as numbers, but may hold a spreadsheet's dates. If so, set data.dates=[{name}]."
            )
        is_dense = filled >= ID_ROWS and filled <= high - low + 1 <= 1.5 * filled
        return "row id" if is_dense and column.distinct_numbers() == filled else None

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        distinct, counts = values.sample()
        if len(distinct) < 2:
            raise UselessFeatureError("empty" if np.isnan(distinct).any() else "constant")
        numbers = Distribution.of(distinct, counts)
        if np.abs(numbers.values).max() > 1e150:
            raise PolytaskError(
                f"Column {feature.column!r} has numbers past 1e150. If they stand for missing, name them in data.missing."
            )
        center, bulk, clip = numbers.quantile(0.5), numbers.values, None
        if not options.format1 and len(bulk) > 2:
            low, high = range_without_outliers(numbers)
            if np.isfinite([low, high]).any() and not options.forced and feature.part == "value":
                clip = (max(low, -LARGEST), min(high, LARGEST))
            bulk = bulk.clip(low, high).clip(center - fence(numbers), center + fence(numbers))
        return feature.replace(center=center, clip=clip, scale=_deviation(Distribution(bulk, numbers.counts)))

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return Binned(len(features), options) if options.bins else Plain(len(features), options.copies)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return NumbersAndGaps(features, gaps)


def _deviation(numbers: Distribution) -> float:
    """The standard deviation, with the outermost thousandth on each side drawn in."""
    low = numbers.quantile(0.001)
    high = numbers.quantile(0.999)
    shares = numbers.counts / numbers.counts.sum()
    bulk = numbers.values.clip(low, high) if low < high else numbers.values
    return float(np.sqrt((shares * (bulk - (shares * bulk).sum()) ** 2).sum())) or 1.0


class NumbersAndGaps(PlainColumns):
    """The numbers, where a missing one is the median, and then a mark for each of those that training saw missing."""

    gaps: Tensor

    def __init__(self, features: Sequence[Feature], gaps: Sequence[int]) -> None:
        super().__init__([each.title for each in features] + [f"{features[at].title} is missing" for at in gaps])
        self.register_buffer("gaps", torch.tensor(gaps).long(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        filled = super().forward(x)
        return torch.cat([filled, x.index_select(1, self.gaps).isnan().to(x.dtype)], 1) if len(self.gaps) else filled


class Plain(InputLayer):
    """The scaled number itself. A missing one is a learned value, which starts at the median."""

    def __init__(self, columns: int, copies: int) -> None:
        super().__init__()
        self.width = columns
        self.missing = nn.Parameter(torch.zeros(copies, columns, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        return torch.where(x.isnan(), self.missing, x.clamp(-CLIP, CLIP))


class Binned(InputLayer):
    """Piecewise-linear embeddings (Gorishniy, Rubachev and Babenko 2022), at a cost that no bin adds to.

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
