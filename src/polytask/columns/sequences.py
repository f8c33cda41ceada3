"""Defines the role of sequences: the items that came before a row's own, which share that column's vectors."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns._vocabulary import MANY, UNSEEN, VocabularyEncoder
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import Texts
from polytask.columns.fitting import Column, FitOptions, TrainingValues, UselessFeatureError
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns, SharingLayer
from polytask.columns.lists import TREE_ITEMS, ItemCounts, list_items, separator_in
from polytask.core.batch import PADDING
from polytask.core.embeddings import Embedded
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.features import Feature
from polytask.core.text import ITEM_SEPARATOR, key_for

PRODUCT_SCALE = 4.0  # the product of two small vectors would be too faint to learn from
HIDDEN = 16
NO_ATTENTION = -1e4  # a score that is finite in float16
SHARPNESS = 4.0


def newest_items(cell: str | Sequence[Any] | None, separator: str, most: int) -> list[str]:
    """Returns the last `most` items of a sequence, the newest first."""
    if isinstance(cell, str | None):
        items = cell.split(ITEM_SEPARATOR) if cell and ITEM_SEPARATOR in cell else list_items(cell, separator)
    else:
        items = [str(item) for item in cell if item is not None]
    return list(filter(None, items))[: -most - 1 : -1]


class SequenceEncoder(VocabularyEncoder):
    def __call__(self, cells: Texts) -> np.ndarray:
        separator, most = self.feature["separator"], self.feature["items"]
        table = np.full((len(cells.values), most), PADDING, np.int32)
        slot_of = cache(self.lookup.slot)
        for row, text in zip(table, cells.values, strict=True):
            slots = list(map(slot_of, newest_items(text, separator, most)))
            row[: len(slots)] = slots
        self.problems[UNSEEN] += int((table == 0).sum(1) @ cells.counts)
        return np.asarray(table[cells.positions])


@ROLES.register("sequence")
class History(Role):
    """Puts a row's newest item first. A feature comes to `fit` with the vocabulary of the column that it is `like`."""

    parts: ClassVar = {"value": "sequences"}
    key = input = "sequences"
    takes_lists = True
    dtype = torch.int32
    encoder = SequenceEncoder
    is_one_value = True
    blank = PADDING

    def fields_for(self, column: Column) -> dict[str, Any]:
        return {"separator": separator_in(column.texts, "|;, ")}

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        if not feature.like:
            raise PolytaskError(
                f"Say whose values a sequence holds: data.sequences=[{{column: {feature.column}, like: item}}]."
            )
        counts, longest = _counted(feature, values)
        if not counts:
            raise UselessFeatureError("empty")
        if not feature.buckets and counts.keys().isdisjoint(feature.categories):
            warn(
                f"No item of the sequence {feature.column!r} ({listing(map(repr, counts), 3)}) is a value of "
                f"{feature.like!r}. Check `like`, and write a sequence as a list or as a|b|c."
            )
        return _with_items(feature, counts, options).replace(items=longest)

    def extend(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        return _with_items(feature, _counted(feature, values)[0], options)

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return PooledSequences(features, options)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return ItemCounts(features, levels)

    def tree_columns(self, features: Sequence[Feature], x: Tensor) -> Tensor:
        return ItemCounts(features, TREE_ITEMS)(x)


def _counted(feature: Feature, values: TrainingValues) -> tuple[Counter[str], int]:
    """Counts each item in the distinct sequences, by its key, and returns the length of the longest too."""
    spellings: Counter[str] = Counter()
    longest = 0
    for text, _ in values.each():
        spellings.update(items := newest_items(text, feature.separator, feature.items))
        longest = max(longest, len(items))
    counts: Counter[str] = Counter()
    key_of = key_for(feature.verbatim, feature.codes, feature.cased)
    for text, times in spellings.items():
        if key := key_of(text):
            counts[key] += times
    return counts, longest


def _with_items(feature: Feature, counts: Counter[str], options: FitOptions) -> Feature:
    """Adds the items that only sequences hold, unless the column is hashed and so has a slot for any."""
    known, fewest = set(feature.categories), options.min_count or (5 if len(counts) > MANY else 1)
    new = sorted(
        (key for key, times in counts.items() if times >= fewest and key not in known),
        key=lambda key: (-counts[key], key),
    )
    room = 0 if feature.buckets else max(options.max_categories - len(known), 0)
    return feature.replace(categories=(*feature.categories, *new[:room]))


class Mean(nn.Module):
    """Averages a sequence into one vector [copies, D, B], which is zero for an empty sequence.

    It takes the items' vectors [copies, D, L, B], that of the row's own item [copies, D, B], and the filled places [L, B].
    """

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


class PooledSequences(SharingLayer):
    """Gives each sequence's pooled vectors, and their product with the vector of the row's own item."""

    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        self.copies, self.width = options.copies, 2 * len(features) * options.embedding
        self.lengths = [feature.items for feature in features]
        self.columns = [options.categorical.index(str(feature.like)) for feature in features]
        self.poolings = nn.ModuleList(
            POOLINGS[feature.fitted["pooling"]](options.copies, options.embedding, feature.items)
            for feature in features
        )

    def forward(self, slots: Tensor, table: Embedded, categorical: Tensor) -> Tensor:
        parts = []
        for pooling, column, items in zip(self.poolings, self.columns, slots.split(self.lengths), strict=True):
            own = categorical[:, column].unflatten(0, (self.copies, -1))
            earlier = table(items.clamp_min(0), column).unflatten(0, (self.copies, -1))
            pooled = pooling(earlier, own, items != PADDING)
            parts += [pooled, PRODUCT_SCALE * pooled * own]
        return torch.cat(parts, 1)
