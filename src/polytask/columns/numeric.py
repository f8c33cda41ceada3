"""Defines the role of numbers, which are centred and scaled. Far values get features of their own."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from polytask.columns._numeric_layers import Binned, Plain, Smooth
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import FeatureEncoder
from polytask.columns.fitting import ID_ROWS, Column, FitOptions, TrainingValues, UselessFeatureError
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.columns.outliers import (
    GAP,
    Distribution,
    fence,
    outlier_edges,
    placeholder_edges,
    range_without_outliers,
    without_rounding,
)
from polytask.core.errors import PolytaskError, warn
from polytask.core.features import Feature

RECENT_SERIAL_DATES = (36526, 51136)  # 2000 to 2040, as a spreadsheet counts days
LARGEST = 1e300  # stands for no limit, since JSON has no infinity
SEVERAL = 3  # different far values, which can show a slope
MOST_STRETCHES = 3  # of far values on one side
STRETCH_SIZE = 3.0  # what a stretch's farthest training value is scaled to
LONG_TAIL = 20  # quartile ranges
# Words in the name of a column that means something even in a file that is sorted by it, and of one that never does.
MEASURE = re.compile(
    r"\b(rank|ranking|rating|score|percentile|year|yr|quarter|month|week|day|date|hour|minute|second|time|timestamp|t"
    r"|period|epoch|age|depth|wavelength)s?\b"
)
COUNTER = re.compile(
    r"^$|\b(row|rowid|rownum|rownames|line|index|idx|id|uid|serial|unnamed)\b|\b(ix|i|n|no|nr|num|number|seq|sequence"
    r"|counter|record|entry|case|obs|observation|sample|instance|subject|participant|respondent|patient|customer|user"
    r"|序号)$"
)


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
        if filled and RECENT_SERIAL_DATES[0] <= low < high <= RECENT_SERIAL_DATES[1]:
            warn(
                f"Column {name!r} is read as numbers, but may hold a spreadsheet's dates. If so, set data.dates=[{name}]."
            )
        if not whole:
            return None
        is_dense = filled >= ID_ROWS and filled <= high - low + 1 <= 1.5 * filled
        if not is_dense or column.distinct_numbers() != filled:
            return None
        return "row id" if not column.rules.keeps_ranks or _counts_rows(column) else None

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        numbers = _training_numbers(feature, values, options)
        if len(numbers.values) == 1:  # it tells only whether a cell is empty
            value = float(numbers.values[0])
            return feature.replace(center=value, clip=(value, value) if options.rules.keeps_far_values else None)
        if not options.rules.clips_far_values or len(numbers.values) == 2:
            return feature.replace(center=numbers.quantile(0.5), scale=_deviation(numbers))
        bulk = _Bulk.of(numbers, feature, options)
        center, (low, high) = bulk.numbers.quantile(0.5), range_without_outliers(bulk.numbers)
        clip = (max(bulk.lower_edges, default=-LARGEST), min(bulk.upper_edges, default=LARGEST))
        held = numbers.values.clip(*clip)
        fenced = held.clip(low, high).clip(center - fence(bulk.numbers), center + fence(bulk.numbers))
        return feature.replace(
            center=center,
            scale=_deviation(Distribution(fenced, numbers.counts)),
            clip=None if clip == (-LARGEST, LARGEST) else clip,
            tail=_tail(numbers.within(*clip), center) if options.rules.keeps_far_values else 0.0,
        )

    def further_features(self, feature: Feature, values: TrainingValues, options: FitOptions) -> list[Feature]:
        """Gives a feature to each stretch that `clip` cuts off. The labels then show whether its values are real."""
        if not feature.clip or feature.clip[0] == feature.clip[1] or not options.rules.keeps_far_values:
            return []
        numbers = _training_numbers(feature, values, options)
        if numbers.counts.sum() - numbers.within(*feature.clip).counts.sum() < 2:  # one row can show nothing
            return []
        bulk = _Bulk.of(numbers, feature, options)
        below = _stretches(feature, numbers, bulk.lower_edges, "far below")
        return [*below, *_stretches(feature, numbers, bulk.upper_edges, "far above")]

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        if options.bins:
            return Binned(len(features), options)
        return Smooth(features, options) if options.smooth else Plain(len(features), options.copies)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return NumbersAndGaps(features, gaps)


def _counts_rows(column: Column) -> bool:
    """Tells whether whole numbers that all differ only count the rows, in an order that new rows will not follow."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", column.name).lower().strip()
    return not MEASURE.search(spaced) and (bool(COUNTER.search(spaced)) or column.follows_rows())


def _training_numbers(feature: Feature, values: TrainingValues, options: FitOptions) -> Distribution:
    distinct, counts = values.sample()
    numbers, has_gaps = Distribution.of(distinct, counts), np.isnan(distinct).any()
    if not len(numbers.values):
        raise UselessFeatureError("empty")
    if options.rules.keeps_far_values and feature.part == "value":  # a date's seconds are small, and meant
        numbers = without_rounding(numbers)
    if len(numbers.values) == 1 and not has_gaps:
        raise UselessFeatureError("constant")
    if np.abs(numbers.values).max() > 1e150:
        raise PolytaskError(
            f"Column {feature.column!r} has numbers past 1e150. If they stand for missing, name them in data.missing."
        )
    return numbers


class _Bulk(NamedTuple):
    """Holds a column's numbers without its placeholders, and where each stretch of far values starts, nearest first."""

    numbers: Distribution
    lower_edges: list[float]
    upper_edges: list[float]

    @classmethod
    def of(cls, numbers: Distribution, feature: Feature, options: FitOptions) -> "_Bulk":
        lower: list[float] = []
        upper: list[float] = []
        if options.rules.keeps_far_values:
            lower, upper = placeholder_edges(numbers, -1), placeholder_edges(numbers, 1)
            numbers = numbers.within(max(lower, default=-np.inf), min(upper, default=np.inf))
        may_have_typos = not options.forced if feature.part == "value" else options.rules.keeps_far_values
        if may_have_typos and len(numbers.values) > 2:
            lower, upper = lower + outlier_edges(numbers, -1), upper + outlier_edges(numbers, 1)
        return cls(numbers, sorted(map(float, lower), reverse=True), sorted(map(float, upper)))


def _stretches(feature: Feature, numbers: Distribution, edges: list[float], name: str) -> list[Feature]:
    """Makes features that say how far a value goes from one edge to the next. With the column's own, they sum to it."""
    if not edges:
        return []
    beyond = numbers.within(edges[-1], np.inf) if edges[0] > feature.center else numbers.within(-np.inf, edges[-1])
    farthest = float(max(beyond.values - feature.center, key=abs))
    end = feature.center + farthest * (GAP if len(beyond.values) >= SEVERAL else 2)
    stretches = []
    for number, (edge, next_edge) in enumerate(pairwise([*edges, end]), 1):
        low, high = sorted((edge, next_edge))
        scale = float(np.abs(numbers.values.clip(low, high) - edge).max()) / STRETCH_SIZE
        title = name if number == 1 else f"{name} {number}"
        stretches.append(feature.replace(stretch=title, clip=(low, high), center=edge, scale=scale, tail=0.0))
    return stretches[:MOST_STRETCHES]


def _tail(numbers: Distribution, center: float) -> float:
    """Returns how far the values reach, if several lie so far out that a soft clip would make them alike."""
    spread = numbers.quantile(0.75) - numbers.quantile(0.25)
    distances = np.abs(numbers.values - center)
    far = distances[distances > LONG_TAIL * spread]
    return float(np.quantile(far, 0.9, method="lower")) if spread and len(far) >= SEVERAL else 0.0


def _deviation(numbers: Distribution) -> float:
    """Returns the standard deviation, with the outermost thousandth on each side drawn in."""
    low = numbers.quantile(0.001)
    high = numbers.quantile(0.999)
    shares = numbers.counts / numbers.counts.sum()
    bulk = numbers.values.clip(low, high) if low < high else numbers.values
    return float(np.sqrt((shares * (bulk - (shares * bulk).sum()) ** 2).sum())) or 1.0


class NumbersAndGaps(PlainColumns):
    """Gives the numbers, with the median for a missing one, and a mark for each that training saw missing."""

    gaps: Tensor

    def __init__(self, features: Sequence[Feature], gaps: Sequence[int]) -> None:
        super().__init__([feature.title for feature in features] + [f"{features[at].title} is missing" for at in gaps])
        self.register_buffer("gaps", torch.tensor(gaps).long(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        filled = super().forward(x)
        return torch.cat([filled, x.index_select(1, self.gaps).isnan().to(x.dtype)], 1) if len(self.gaps) else filled
