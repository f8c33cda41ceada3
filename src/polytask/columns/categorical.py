"""Defines the role of categories, each of which has a slot in a vocabulary and a learned vector."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from polytask.columns._vocabulary import (
    UNSEEN,
    VERY_MANY,
    VocabularyEncoder,
    extended,
    slot_names,
    tally,
    with_vocabulary,
)
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import Texts
from polytask.columns.fitting import ID_ROWS, Column, FitOptions, TrainingValues, UselessFeatureError, require_several
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.core.embeddings import Embedded, SparseEmbedded
from polytask.core.features import Feature

FREE_TEXT = "row id or free text"  # why a column is left out


class CategoryEncoder(VocabularyEncoder):
    def __call__(self, cells: Texts) -> np.ndarray:
        slots = list(map(self.lookup.slot, cells.values))
        if 0 in slots and self.feature["part"] == "value":  # an unseen month is no news
            is_unseen = [not slot and text is not None for slot, text in zip(slots, cells.values, strict=True)]
            self.problems[UNSEEN] += int(cells.counts[is_unseen].sum())
        return np.array(slots, np.int32).take(cells.positions)[:, None]


@ROLES.register("categorical")
class Categorical(Role):
    parts: ClassVar = {"value": "categorical"}
    example = ("Oslo", "São Paulo", "New York")
    precedence = -5
    key = input = "categorical"
    dtype = torch.int32
    encoder = CategoryEncoder

    def recognises(self, column: Column) -> bool:
        """Takes any column, since it is asked last and any value can be a category."""
        return True

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        require_several(values)
        _, texts, filled_rows = values.totals()
        if feature.part == "value" and not options.forced and filled_rows >= ID_ROWS and texts > 0.9 * filled_rows:
            raise UselessFeatureError(FREE_TEXT)
        return _with_vocabulary(feature, values, options)

    def extend(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        """Adds the new categories, unless the column is hashed and so has a slot for any."""
        return feature if feature.buckets else extended(feature, _with_vocabulary(feature, values, options))

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        table = SparseVectors if options.sparse else Vectors
        layer = table([feature.slots for feature in features], options.copies, options.embedding)
        layer.width = len(features) * options.embedding
        return layer

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return Indicators(features, levels)


def _with_vocabulary(feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
    """Fits the vocabulary. Of a column with very many values, only those that may be kept are fetched."""
    distinct = values.totals()[0]
    limits = (options.min_count or 5, options.max_categories + VERY_MANY) if distinct > VERY_MANY else ()
    found = tally(feature, lambda: (([text], rows) for text, rows in values.each(*limits)), options, counts_empty=True)
    return with_vocabulary(feature, found, distinct if limits else len(found.rows), options)


class Vectors(Embedded, InputLayer):
    pass


class SparseVectors(SparseEmbedded, InputLayer):
    pass


class Indicators(PlainColumns):
    """Gives a 0 or 1 for each of a feature's `levels` commonest categories, and of two only for the rarer."""

    columns: Tensor
    slots: Tensor

    def __init__(self, features: Sequence[Feature], levels: int) -> None:
        shown = [range(2 if feature.slots == 3 else 1, min(feature.slots, levels + 1)) for feature in features]
        super().__init__(slot_names(features, shown))
        pairs = torch.tensor([(at, slot) for at, slots in enumerate(shown) for slot in slots]).long().view(-1, 2)
        self.register_buffer("columns", pairs[:, 0], persistent=False)
        self.register_buffer("slots", pairs[:, 1], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.columns) == self.slots
