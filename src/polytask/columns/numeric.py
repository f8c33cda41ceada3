"""Numbers: centred, scaled, and held within the range of all but their outliers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from polytask.columns._numeric_layers import Binned, Plain, Smooth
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
from polytask.core.errors import PolytaskError, warn
from polytask.core.outliers import Distribution, fence, range_without_outliers

RECENT_SERIAL_DATES = (36526, 51136)  # 2000 to 2040, as a spreadsheet counts days
LARGEST = 1e300  # stands for no limit, since JSON has no infinity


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
        if options.bins:
            return Binned(len(features), options)
        return Smooth(features, options) if options.smooth else Plain(len(features), options.copies)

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
