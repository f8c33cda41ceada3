"""Defines the role of lists of categories, such as tags, which become the mean of their items' vectors."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns._vocabulary import (
    UNSEEN,
    VocabularyEncoder,
    extended,
    slot_names,
    tally,
    with_vocabulary,
)
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import Texts
from polytask.columns.fitting import Column, FitOptions, TrainingValues, require_several
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.core.batch import PADDING
from polytask.core.embeddings import Embedded, SparseEmbedded
from polytask.core.errors import count, warn
from polytask.core.features import Feature
from polytask.core.text import ITEM_SEPARATOR, NUMBER, category_key, code_key

MAX_ITEMS = 64  # of a list in one row
LEAST_ROOM = 16  # for items, however short the training lists are
TREE_ITEMS = 100  # a list's commonest, which get a column each in trees
CUT_SHORT = "Long lists: {rows} with more items than the model takes ({columns}), cut short."
_PRINTED_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^,\s][^,]*)""")


def list_items(cell: str | Sequence[Any] | None, separator: str, printed: bool = True) -> list[str]:
    """Returns the items of a real list, "a|b" or '["a", "b"]'. With `printed`, also of any that Python or NumPy prints."""
    text = "" if cell is None else cell
    if not isinstance(text, str):
        return [str(item).strip().strip("'\"") for item in text if item is not None]
    if ITEM_SEPARATOR in text:
        separator = ITEM_SEPARATOR
    elif printed and separator != "," and f"]{separator}" in text:  # the brackets belong to the items
        pass
    elif printed and (text[:1] + text[-1:] == "[]" or re.fullmatch(r"""[({]['"\d-].*[)}]|\(\)""", text)):
        return _printed_items(text[1:-1])
    elif text.startswith("[") and text.endswith("]"):
        text, separator = text[1:-1], ","
    if text.replace(separator, "").isalnum():  # nothing to strip
        return text.split(separator)
    return [item.strip().strip("'\"") for item in text.split(separator)]


def _printed_items(text: str) -> list[str]:
    if all(NUMBER.fullmatch(word) for word in text.split()):  # NumPy prints no commas
        return text.split()
    found = _PRINTED_ITEM.findall(text)
    return [(single or double or bare).strip() for single, double, bare in found if bare not in ("None", "null", "nan")]


class ListEncoder(VocabularyEncoder):
    def __call__(self, cells: Texts) -> np.ndarray:
        feature, most = self.feature, self.feature["items"]
        key_of, slot_of = cache(self.lookup.key), cache(self.lookup.slot_of_key)
        lists = (list_items(text, feature["separator"], feature["printed"]) for text in cells.values)
        keys = [list(filter(None, dict.fromkeys(map(key_of, items)))) for items in lists]  # a repeated item counts once
        lengths = np.fromiter(map(len, keys), np.int64, len(keys))
        table = np.full((len(keys), most), PADDING, np.int32)
        slots = (list(map(slot_of, own)) for own in keys)
        if feature["commonest_first"]:
            slots = (sorted(own, key=lambda slot: slot or math.inf) if len(own) > most else own for own in slots)
        table[np.arange(most) < lengths[:, None]] = np.fromiter(
            chain.from_iterable(own[:most] for own in slots), np.int32
        )
        self.problems[UNSEEN] += int((table == 0).sum(1) @ cells.counts)
        self.problems[CUT_SHORT] += int((lengths > most) @ cells.counts)
        return np.asarray(table[cells.positions])


@ROLES.register("list")
class List(Role):
    parts: ClassVar = {"value": "lists"}
    example = ("a", "a|b", "b|c|d", "d|e", "c|e")
    precedence = -2
    key = input = "lists"
    takes_lists = True
    dtype = torch.int32
    encoder = ListEncoder
    blank = PADDING

    def recognises(self, column: Column) -> bool:
        return column.cell_type == "text" and column.declared != "categorical" and _holds_lists(column)

    def fields_for(self, column: Column) -> dict[str, Any]:
        return {"separator": separator_in(column.texts), "printed": column.rules.keeps_types}

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        require_several(values)
        return _with_vocabulary(feature, values, options)

    def extend(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        return feature if feature.buckets else extended(feature, _with_vocabulary(feature, values, options))

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return MeanOfItems(features, options)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return ItemCounts(features, levels)

    def tree_columns(self, features: Sequence[Feature], x: Tensor) -> Tensor:
        return ItemCounts(features, TREE_ITEMS)(x) > 0


def separator_in(texts: Sequence[str], marks: str = "|;,") -> str:
    return next((mark for mark in marks if any(mark in text for text in texts)), "|")


def _holds_lists(column: Column) -> bool:
    texts, separator = column.texts, separator_in(column.texts)
    if texts and all(ITEM_SEPARATOR in text or text[0] + text[-1] == "[]" for text in texts):
        return True
    key = code_key if column.rules.keeps_spellings else category_key
    lists = [set(map(key, list_items(text, separator, printed=False))) - {None} for text in texts]
    items = set().union(*lists)
    if separator == ",":  # "Portland, OR" always has two parts; a list does not
        return len(items) < len(texts) / 2 and len({len(cell_items) for cell_items in lists}) > 2
    return len(items) <= len(texts) and any(len(cell_items) > 1 for cell_items in lists)


def _with_vocabulary(feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
    """Fits the vocabulary. A row gets room for the whole of a small one, and otherwise for twice the longest list."""

    def cells() -> Iterator[tuple[list[str], int]]:
        return ((list_items(text, feature.separator, feature.printed), rows) for text, rows in values.each())

    found = tally(feature, cells, options, counts_empty=False)
    feature, longest = with_vocabulary(feature, found, len(found.rows), options), max(1, *found.lengths)
    if cut := sum(rows for length, rows in found.lengths.items() if length > MAX_ITEMS):
        warn(
            f"Column {feature.column!r} has lists of up to {longest:,} items. The model puts the commonest items "
            f"first and takes the first {MAX_ITEMS}, which cuts {count(cut, 'training row')} short."
        )
    if not options.rules.keeps_long_lists:
        return feature.replace(items=min(longest, MAX_ITEMS))
    room = feature.slots - 1 if feature.slots - 1 <= MAX_ITEMS else max(2 * longest, LEAST_ROOM)
    return feature.replace(items=min(max(longest, room), MAX_ITEMS), commonest_first=True)


class MeanOfItems(InputLayer):
    """Gives the mean of a list's vectors, which is zero for an empty list."""

    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        table = SparseEmbedded if options.sparse else Embedded
        self.width = len(features) * options.embedding
        self.lengths = [feature.items for feature in features]
        self.columns = nn.ModuleList(table([feature.slots], options.copies, options.embedding) for feature in features)

    def forward(self, slots: Tensor) -> Tensor:
        means = []
        for column, items in zip(self.columns, slots.split(self.lengths), strict=True):
            present = (items != PADDING).float()
            means.append((column(items.clamp_min(0)) * (present / present.sum(0).clamp_min(1))).sum(1))
        return torch.stack(means, 1)


class ItemCounts(PlainColumns):
    """Counts how often a list has each of its feature's `levels` commonest items."""

    def __init__(self, features: Sequence[Feature], levels: int) -> None:
        shown = [range(1, min(feature.slots, levels + 1)) for feature in features]
        super().__init__(slot_names(features, shown))
        self.shown = shown
        self.lengths = [feature.items for feature in features]

    def forward(self, x: Tensor) -> Tensor:
        counts = []
        for slots, items in zip(self.shown, x.split(self.lengths, 1), strict=True):
            places = items.long().where((items > 0) & (items < slots.stop), 0)
            of_slots = places.new_zeros(places.shape[0], slots.stop)
            counts.append(of_slots.scatter_add(1, places, torch.ones_like(places))[:, 1:])
        return torch.cat(counts, 1)
