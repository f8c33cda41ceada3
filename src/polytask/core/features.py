"""Describes a model's inputs: the type of each tensor, and the features that fill it."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import torch
from pydantic import Field

from polytask.core.batch import ALWAYS_PRESENT, PADDING
from polytask.core.settings import Record


class InputType(NamedTuple):
    dtype: torch.dtype
    is_covariate: bool = True  # models may read it
    blank: float = 0  # the value that says nothing


# By the input's name. A column role that owns an input adds its entry.
INPUT_TYPES = {
    "numeric": InputType(torch.float32),
    "categorical": InputType(torch.int32),
    "lists": InputType(torch.int32, blank=PADDING),
}


def in_input_order(names: Iterable[str]) -> list[str]:
    """Sorts the names of inputs as models take them, with those that are always present first."""
    return list(dict.fromkeys([*ALWAYS_PRESENT, *sorted(names)]))


class Feature(Record):
    """Describes a column, or one part of it, with what was fitted on the training rows. It is stored with a model.

    Attributes:
        column: The column's name.
        role: The column's role.
        part: `value`, or a part such as a date's `month`.
        input: The input that it goes into, such as `numeric`.
        center: With `scale`, a number enters as `(value - center) / scale`.
        categories: The vocabulary, from slot 1 on. Slot 0 is for unknown values.
        items: How many numbers it has in a row, if it can have several.
        like: The categorical column whose vocabulary and vectors it shares, if any.
        fitted: Whatever else a role fits, as JSON values.

    Example:
        ```python
        city = schema.feature("city")
        slots = inputs[city.input][:, schema.position(city)]
        name_of_first = city.categories[slots[0, 0] - 1]
        ```
    """

    column: str
    role: str
    part: str = "value"
    input: str
    optional: bool = False  # some training file lacked the column
    center: float = 0.0  # the median, which keeps float32 exact near the bulk of the values
    scale: float = 1.0
    clip: tuple[float, float] | None = None  # the range that values are held to, if training had some far from the rest
    stretch: str = ""  # such as "far above": it is a further feature, for the values past another's `clip`
    tail: float = 0.0  # how far from the centre the values reach, if that is many times their quartile range
    categories: tuple[str | None, ...] = ()
    buckets: int = 0  # slots after those, which other categories are hashed into
    verbatim: bool = False
    codes: bool = False  # training had 007 beside 7, so numbers are matched by their spelling
    cased: bool = False  # training had codes such as AA and Aa, so only words lose their case; of a text, none do
    separator: str = "|"
    printed: bool = False  # whether lists are also read as Python and NumPy print them
    items: int = 0
    commonest_first: bool = False  # of a cell with more items than that, the commonest stay, and not the first
    like: str | None = None
    fitted: dict[str, Any] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        """Returns its name for people, such as `signup (month)`."""
        details = ", ".join(detail for detail in (self.part, self.stretch) if detail not in ("value", ""))
        return f"{self.column} ({details})" if details else self.column

    @property
    def width(self) -> int:
        """Returns how many columns of its input it fills."""
        return self.items or 1

    @property
    def slots(self) -> int:
        """Returns the size of its embedding table."""
        return 1 + len(self.categories) + self.buckets

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with other values for some fields."""
        return self.model_copy(update=changes)

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self  # it is frozen, and a network that is copied may hold a million categories
