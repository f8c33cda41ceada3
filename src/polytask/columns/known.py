"""Defines the roles of labels that may be known when predicting. No learner reads them: see `Informed`.

A feature's `part` is its task's name. It becomes the label's number, or its class's index, or NaN.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from polytask.columns.base import ROLES, Role, role_named
from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.columns.lists import list_items
from polytask.core.batch import Inputs
from polytask.core.text import MISSING, Lookup, category_key, fold, truth

KNOWN = "known"
UNUSABLE = "Known labels that their task cannot have: {rows} ({columns}), predicted without them."
NEW_ITEMS = "Known sets with an item that has no task: {rows} ({columns}). Check their spelling and separator."


def item_keys(cell: str | Sequence[Any] | None, separator: str) -> list[str] | None:
    """Returns the items of a label that holds a set, or None if it is missing."""
    if cell is None or (isinstance(cell, str) and fold(cell) in MISSING):
        return None
    return list(filter(None, dict.fromkeys(map(category_key, list_items(cell, separator)))))


class KnownEncoder(FeatureEncoder):
    def __call__(self, cells: Any) -> np.ndarray:
        fitted = self.feature["fitted"]
        if not isinstance(cells, Texts):
            is_outside = (cells < fitted["range"][0]) | (cells > fitted["range"][1])
            self.problems[UNUSABLE] += int(is_outside.sum())
            return np.where(is_outside, np.nan, cells)[:, None]
        if fitted["item"] is not None:
            sets = [item_keys(cell, self.feature["separator"]) for cell in cells.values]
            if fitted["item"] == fitted["classes"][0]:  # the column's first feature speaks for all
                items = set(map(category_key, fitted["classes"]))
                self.problems[NEW_ITEMS] += int(cells.counts[[not items.issuperset(keys or ()) for keys in sets]].sum())
            found = np.array([np.nan if keys is None else category_key(fitted["item"]) in keys for keys in sets], float)
        else:
            found = self._class_indices(cells, fitted["classes"])
        return np.asarray(found[cells.positions, None])

    def _class_indices(self, cells: Texts, classes: list[str]) -> np.ndarray:
        truths, lookup = list(map(truth, classes)), Lookup.of_names(classes)
        is_yes_or_no = set(truths) == {False, True} and len(truths) == 2
        found = np.full(len(cells.values), np.nan)
        for at, (text, rows) in enumerate(zip(cells.values, cells.counts, strict=True)):
            if slot := 1 + truths.index(truth(text)) if is_yes_or_no and truth(text) is not None else lookup.slot(text):
                found[at] = slot - 1
            elif text is not None and fold(text) not in MISSING:
                self.problems[UNUSABLE] += rows
        return found


@ROLES.register("known_number")
class KnownNumber(Role):
    parts: ClassVar = {}
    cell_type = "number"
    input = KNOWN
    encoder = KnownEncoder
    is_covariate = False
    blank = np.nan


@ROLES.register("known_class")
class KnownClass(Role):
    parts: ClassVar = {}
    is_covariate = False


@ROLES.register("known_set")
class KnownSet(KnownClass):
    takes_lists = True


def is_known_label(role: str) -> bool:
    return isinstance(role_named(role), KnownNumber | KnownClass)


def with_none_known(inputs: Inputs) -> Inputs:
    return inputs.replace(known=inputs[KNOWN] * np.nan) if KNOWN in inputs.tensors else inputs
