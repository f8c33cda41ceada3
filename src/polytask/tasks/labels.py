"""Describes a label column, so that a kind of task can recognise it and a task can be made from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

LabelType = Literal["text", "integer", "float", "boolean", "date"]


@dataclass(frozen=True)
class Classes:
    """Holds a column's distinct labels, in sorted order."""

    names: list[str]
    sizes: np.ndarray  # the rows of each
    label_type: LabelType


@dataclass(frozen=True)
class LabelSummary:
    """Describes a label column and its entry in `data.tasks`, from which a kind is recognised and a task is made.

    Attributes:
        name: The task's name.
        label: The column, or the SQL, that gives the labels.
        numbers: The distinct labels in rising order if they are numbers, and otherwise None.
        rows_of_numbers: How many rows have each of those.
        order: The classes from lowest to highest, if the setting `order` or an ordered Categorical gives them.
        positive: The setting of that name.
        has_class_weight: Whether `class_weight` is set.

    Example:
        ```python
        @classmethod
        def recognises(cls, labels: LabelSummary) -> bool:
            return labels.name.endswith("_degrees") and labels.numbers is not None
        ```
    """

    name: str
    label: str
    numbers: np.ndarray | None
    find_classes: Callable[[], Classes] = field(repr=False)
    positive: str | None = None
    has_class_weight: bool = False
    rows_of_numbers: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    order: tuple[str, ...] = ()

    @cached_property
    def classes(self) -> Classes:
        """Takes the labels as classes. It is an error if there are under two, or too many."""
        return self.find_classes()
