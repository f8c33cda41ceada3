"""Defines the role of equally long lists of numbers, such as embeddings. A frozen backbone's vectors go here too."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import CellError, FeatureEncoder, Texts
from polytask.columns.fitting import Column, FitOptions, TrainingValues, UselessFeatureError
from polytask.columns.layers import InputLayer, LayerOptions
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.core.text import ITEM_SEPARATOR, MISSING, fold

MOST_NUMBERS = 16_384
LARGEST = 1e18  # whose square is finite in float32
LOOKED_AT = 50  # cells, to recognise a column
PROJECTED = 128
DROPOUT = 0.3
CLIP = 30.0  # deviations
SAMPLE = 20_000  # rows


def numbers_in(text: str | Sequence[Any] | None) -> np.ndarray:
    """Reads a real list, JSON, or numbers between commas, spaces, bars or semicolons (where a comma is decimal)."""
    if not isinstance(text, str | None):
        try:
            return np.asarray(text, float).ravel()
        except TypeError as error:
            raise ValueError(error) from None
    if text and (text.startswith(ITEM_SEPARATOR) or 2 * ITEM_SEPARATOR in text):  # a spelt list with gaps
        text = " ".join(item or "nan" for item in text.split(ITEM_SEPARATOR)[:-1])
    if text is None or fold(text[:10]) in MISSING:
        return np.empty(0)
    text = text.lower().replace(",", "." if ";" in text else " ")
    for old, new in ((ITEM_SEPARATOR, " "), ("true", "1"), ("false", "0"), ("null", "nan"), ("none", "nan")):
        text = text.replace(old, new)
    return np.array(text.translate(dict.fromkeys(map(ord, "[](){};|"), " ")).split(), float)


class VectorEncoder(FeatureEncoder):
    def __call__(self, cells: Texts) -> np.ndarray:
        size = self.feature["items"]
        table = np.full((len(cells.values), size), np.nan, np.float32)
        for at, text in enumerate(cells.values):
            try:
                numbers = numbers_in(text)
            except ValueError:
                problem = f"{str(text)[:40]!r} is not a list of numbers. Write it as [0.1, 0.2]"
                raise CellError(cells, at, problem) from None
            if len(numbers) not in (0, size):
                problem = f"it has {len(numbers):,} numbers, where the others have {size:,}. Mend it, or leave it empty"
                raise CellError(cells, at, problem)
            if (np.abs(numbers) > LARGEST).any():
                raise CellError(cells, at, "a number is infinite, or past 1e18. Mend it")
            table[at, : len(numbers)] = numbers
        return np.asarray(table[cells.positions])


@ROLES.register("vector")
class Vector(Role):
    parts: ClassVar = {"value": "vectors"}
    example = ("[0.5, -1.0, 2.0]", "[1.5, 0.25, 2.0]", "[0.5, 1.0, -3.0]", "[-1.0, 0.0, 0.75]")
    precedence = -1
    key = input = "vectors"
    takes_lists = True
    item_type = "number"
    encoder = VectorEncoder
    blank = np.nan
    is_one_value = True

    def recognises(self, column: Column) -> bool:
        """Takes fractions in brackets, or equally long rows of bits. Other whole numbers are a list of categories."""
        if not column.rules.keeps_types or column.cell_type != "text" or column.declared:
            return column.declared == "vector"
        texts = column.texts[:LOOKED_AT]
        try:
            lists = [numbers for numbers in map(numbers_in, texts) if len(numbers)]
        except ValueError:
            return False
        if all(text[0] + text[-1] == "[]" for text in texts) and any(re.search(r"\.|e-", text) for text in texts):
            return True
        sizes = set(map(len, lists))
        return len(sizes) == 1 and sizes.pop() > 2 and bool(np.isin(lists, (0, 1)).all())

    def fields_for(self, column: Column) -> dict[str, Any]:
        """Takes the commonest length for the right one. A cell that is no list is refused later, with its row."""
        sizes: Counter[int] = Counter()
        for text in column.texts[:LOOKED_AT]:
            try:
                sizes[len(numbers_in(text))] += 1
            except ValueError:
                sizes[1] += 1
        size = next((size for size, _ in sizes.most_common() if size), 0)
        if not size and column.cell_type == "number" and column.span.filled:
            raise PolytaskError(
                f"Column {column.name!r} has one number in a row, not a list. Remove it from data.vectors."
            )
        if size > MOST_NUMBERS:
            raise PolytaskError(
                f"Column {column.name!r} has vectors of {size:,} numbers; the limit is {MOST_NUMBERS:,}. Shorten them."
            )
        return {"items": size}

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        if not feature.items:
            raise UselessFeatureError("empty")
        return feature

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return Projections(features, options)


class Projections(InputLayer):
    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        self.sizes = [feature.items for feature in features]
        self.columns = nn.ModuleList(Projection(size, options.copies) for size in self.sizes)
        self.width = sum(min(size, PROJECTED) for size in self.sizes)

    def prepare(self, training: Tensor) -> None:
        sample = training[:: max(len(training) // SAMPLE, 1)]
        for column, vectors in zip(self.columns, sample.split(self.sizes, 1), strict=True):
            column.prepare(vectors)  # type: ignore[operator]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([column(part) for column, part in zip(self.columns, x.split(self.sizes), strict=True)], 1)


class Projection(nn.Module):
    """Maps a centred vector linearly. Its numbers share one scale, or a rare bit would become a huge number."""

    center: Tensor
    scale: Tensor

    def __init__(self, size: int, copies: int) -> None:
        super().__init__()
        width = min(size, PROJECTED)
        self.dropout = DROPOUT if size > PROJECTED else 0.0
        self.weight = nn.Parameter(torch.randn(copies, width, size) * 0.125)
        self.missing = nn.Parameter(torch.zeros(copies, width, 1))
        self.register_buffer("center", torch.zeros(size, 1))
        self.register_buffer("scale", torch.ones(()))
        self.pace = 4 / size**0.5  # so that a step moves a long vector's projection no further than a short one's

    @torch.no_grad()
    def prepare(self, vectors: Tensor) -> None:
        self.center[:, 0] = vectors.nanmean(0).nan_to_num()
        deviation = (vectors - self.center.T).double().square().nanmean().sqrt().nan_to_num()
        self.scale[...] = deviation if deviation > 0 else 1

    def forward(self, x: Tensor) -> Tensor:
        is_missing = x.isnan()
        standard = ((x - self.center) / self.scale).masked_fill(is_missing, 0).clamp(-CLIP, CLIP)
        projected = self.weight @ nn.functional.dropout(standard, self.dropout, self.training)
        return projected * self.pace + self.missing * is_missing.to(x.dtype).mean(0)
