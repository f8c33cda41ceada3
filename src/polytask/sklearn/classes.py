"""Translates the classes of one label between scikit-learn and polytask."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target

from polytask.config.overrides import Name
from polytask.core.errors import InputError
from polytask.core.text import category_key, truth
from polytask.metrics.scores import WEIGHT_COLUMN
from polytask.sklearn.base import Label
from polytask.tables.labels.reading import is_missing_label
from polytask.tasks.base import Task
from polytask.tasks.classification import class_indices

CLASS_LABELS = ("binary", "multiclass")  # as scikit-learn's `type_of_target` names them


@dataclass(frozen=True)
class ClassCoding:
    values: np.ndarray  # the classes in order, in the labels' own type
    trained: np.ndarray  # the positions of those that a row with weight has
    texts: list[str]  # what polytask calls the trained ones

    @classmethod
    def of(cls, column: pd.Series, counted: np.ndarray) -> Self:
        values = _distinct_classes(column)
        trained = np.unique(_positions(values, column[counted].dropna()))
        texts = [str(int(value) if isinstance(value, np.floating) else value) for value in values[trained]]
        return cls(values, trained, texts if _stay_apart(texts) else [str(at) for at in trained])

    def label(self, column: pd.Series) -> Label:
        cells = pd.Series(None, column.index, object)
        known = column.notna()
        cells[known] = np.array(self.texts, object)[_positions(self.values[self.trained], column[known])]
        if len(self.texts) == 2:  # scikit-learn's positive class is the second
            return Label(cells, {"kind": "binary", "positive": Name(self.texts[1])})
        return Label(cells, {"kind": "multiclass"})

    def positions_of(self, task: Task) -> np.ndarray:
        """Finds each of the task's classes in `values`. polytask has an order of its own."""
        return np.asarray(self.trained[np.argsort(class_indices(self.texts, task.classes))])


def _distinct_classes(column: pd.Series) -> np.ndarray:
    known = column.dropna()
    if isinstance(known.dtype, pd.CategoricalDtype):
        known = known.astype(known.cat.categories.dtype)
    try:
        values = np.unique(known.infer_objects().to_numpy())
    except TypeError:
        raise InputError(f"The label {column.name!r} mixes types, such as text and numbers. Use one.") from None
    if (found := type_of_target(values)) not in CLASS_LABELS:
        raise InputError(
            f"Unknown label type: {found}. The classes of {column.name!r} must be text, booleans or whole numbers. "
            "For other numbers, use MultiTaskRegressor."
        )
    return values


def _positions(values: np.ndarray, known: pd.Series) -> np.ndarray:
    return np.searchsorted(values, known.to_numpy(values.dtype))


def _stay_apart(texts: list[str]) -> bool:
    """Says whether polytask keeps these classes apart. It reads "Yes", "yes" and "1" as one, and "NA" as a gap."""
    if any(f".{text}" in (".label", WEIGHT_COLUMN) for text in texts):  # `<task>.<class>` would be taken
        return False
    meanings = {category_key(text) if truth(text) is None else truth(text) for text in texts}
    return len(meanings - {None}) == len(texts) and not any(map(is_missing_label, texts))
