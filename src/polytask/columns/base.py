"""What every column role provides.

A role turns a column into features. Each feature goes into one of a model's inputs, a tensor `[B, width]`. A role such as
`date` only splits its column into features of other roles' inputs. A role such as `numeric` also owns an input: it says
how the features there are fitted, encoded and embedded.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.encoding import CellType, FeatureEncoder, whole_column
from polytask.core.errors import PolytaskError
from polytask.core.features import INPUT_TYPES, Feature, InputType, in_input_order
from polytask.core.registry import Registry
from polytask.core.rules import Rules
from polytask.pretrained.settings import Backbones
from polytask.pretrained.store import Backbone, Place

ID_ROWS = 20  # with fewer rows, all values may differ by chance
# What a role does for an input that it owns.
OF_AN_INPUT = ("encoder", "fit", "further_features", "extend", "layer", "plain_columns", "tree_columns")


class Span(NamedTuple):
    """What a column of numbers holds. All but `filled` are None if it is empty."""

    filled: int
    low: float
    high: float
    whole: bool


class Column(Protocol):
    """A column of the training table, from which a role is recognised.

    Example:
        ```python
        def recognises(self, column: Column) -> bool:
            return bool(column.texts) and all("@" in text for text in column.texts)
        ```
    """

    name: str
    rules: Rules

    @property
    def cell_type(self) -> CellType:
        """What its cells are, or look like: `number`, `flag`, `time` or `text`. Numbers that are codes are text."""

    @property
    def declared(self) -> str | None:
        """What a typed source says beyond that: `categorical`, `vector`, or None."""

    @property
    def texts(self) -> list[str]:
        """Up to 2,000 of its commonest values, if they are text."""

    @property
    def span(self) -> Span:
        """Of its numbers."""

    def distinct_numbers(self) -> int:
        """How many different numbers it has."""

    def follows_rows(self) -> bool:
        """Whether its numbers rise, or fall, from nearly each row to the next, and no join repeats them."""


class TrainingValues(Protocol):
    """One feature's distinct values in the training rows, and how many rows have each. A missing value is one of them.

    Example:
        ```python
        def fit(self, feature, values, options):
            numbers, rows = values.sample()
            return feature.replace(center=float(np.nanmin(numbers)))
        ```
    """

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and their counts in about 500,000 rows at most. In all rows, if those have under three values."""

    def some(self, count: int) -> list[Any]:
        """The cells of at most that many rows from all over the table, none of them missing."""

    def totals(self) -> tuple[int, int, int]:
        """The number of distinct values, of those that are not missing, and of rows that are not missing."""

    def each(self, min_rows: int = 1, most: int | None = None) -> Iterator[tuple[Any, int]]:
        """Each value that is in `min_rows` rows, with its count. With `most`, only that many of the commonest."""


@dataclass(frozen=True)
class FitOptions:
    """The settings that bear on fitting a feature: those of the same names under `data.`, and `forced`.

    Example:
        ```python
        kept = [value for value, rows in values.each(options.min_count or 1, options.max_categories)]
        ```
    """

    forced: bool = False  # the user named the column's role
    min_count: int | None = None
    max_categories: int = 1_000_000
    hash_buckets: int = 250_000
    rules: Rules = field(default_factory=Rules)


@dataclass(frozen=True)
class LayerOptions:
    """The settings of `encoder=tabular`. There are `copies` independent encoders in one.

    Example:
        ```python
        weights = nn.Parameter(torch.randn(options.copies * options.embedding, len(features)))
        ```
    """

    copies: int
    embedding: int
    bins: int
    sparse: bool
    smooth: bool = False
    frequencies: int = 0
    categorical: tuple[str, ...] = ()  # the columns of that input, in order


class UselessFeatureError(Exception):
    """Raised by `Role.fit`. Its message is the reason, such as `constant`."""


class InputLayer(nn.Module):
    """Embeds one input: from its transposed tensor `[columns, B]` to any shape that reshapes to `[copies, width, B]`.

    Every parameter's first axis must split evenly among the copies.

    Attributes:
        width: How many numbers each copy gives for a row.

    Example:
        ```python
        class Squares(InputLayer):
            def __init__(self, columns: int, copies: int):
                super().__init__()
                self.width, self.copies = columns, copies

            def forward(self, x):
                return x.square().expand(self.copies, -1, -1)
        ```
    """

    width: int

    def prepare(self, training: Tensor) -> None:
        """Fill buffers from the training rows `[N, columns]`, once, before training."""


class SharingLayer(InputLayer):
    """For features that are `like` a categorical column.

    It is called with its own tensor, the categorical input's layer, and what that layer gave for the rows.
    """


class PlainColumns(nn.Module):
    """One input as linear models see it: from `[B, columns]` to `[B, len(names)]`, without NaN."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names = names

    def forward(self, x: Tensor) -> Tensor:
        return x.masked_fill(x.isnan(), 0)


class _AsItIs(InputLayer):
    def __init__(self, columns: int, copies: int) -> None:
        super().__init__()
        self.width, self.copies = columns, copies

    def forward(self, x: Tensor) -> Tensor:
        return x.masked_fill(x.isnan(), 0).expand(self.copies, -1, -1)


class Role:
    """How a column becomes inputs of a model. Each role is a subclass, and all other code asks the role what to do.

    A role that feeds existing inputs sets `parts` and `split`. A role with an input of its own names it in `input` and
    `parts`, and sets `encoder`; the methods from `fit` on have defaults that treat that input as plain numbers.

    Attributes:
        cell_type: What the reader makes of its cells.
        parts: The input that each of a column's features goes into.
        split: A function from a column's typed cells and a part's name to that part's cells: numbers for the input
            `numeric`, and `Texts` for `categorical`. An export copies it, as it does a `FeatureEncoder`.
        example: A few cells, from which the contract tests make a table.
        precedence: Roles are asked whether they recognise a column in falling order. The built-in ones are below 0.
        input: The name of the input that it owns, if any.
        dtype: That input's type: float32, or int32 for slots.
        encoder: What fills it.
        is_one_value: True if a feature's numbers in it mean something only together, as a text's do. `explain` then
            compares a row with their mean, or with `blank`.
        is_covariate: False if models must not read that input, as with an exposure.
        blank: The value in it that says nothing, for strategies that hide columns.

    Example:
        ```python
        def domain(cells: Texts, part: str) -> Texts:
            return Texts([text and text.partition("@")[2] for text in cells.values], cells.positions)


        @ROLES.register("email")
        class Email(Role):
            parts = {"domain": "categorical"}
            split = staticmethod(domain)
            example = ("a@x.org", "b@y.org")
        ```
    """

    cell_type: ClassVar[CellType] = "text"
    parts: ClassVar[Mapping[str, str]]
    split: ClassVar[Any] = staticmethod(whole_column)
    example: ClassVar[Sequence[Any]]
    precedence: ClassVar[int] = 0
    key: ClassVar[str | None] = None  # the `data.` key that lists its columns, besides `data.roles`
    takes_lists: ClassVar[bool] = False  # a cell may be a Python list
    takes_files: ClassVar[bool] = False  # a cell is a path or bytes, and comes after its table's folder

    input: ClassVar[str | None] = None
    dtype: ClassVar[torch.dtype] = torch.float32
    encoder: ClassVar[type[FeatureEncoder]]
    is_one_value: ClassVar[bool] = False
    is_covariate: ClassVar[bool] = True
    blank: ClassVar[float] = 0

    def __init_subclass__(cls) -> None:
        """A role that derives from another takes over neither its columns nor its input."""
        own = vars(cls)
        for name in ("recognises", "precedence", "key", "input"):
            if name not in own:
                setattr(cls, name, vars(Role)[name])
        unused = [name for name in OF_AN_INPUT if name in own]
        if unused and cls.input is None:
            raise PolytaskError(
                f"The role {cls.__name__} defines {unused[0]}, which only the owner of an input needs. "
                "Name a new input in its `input` and `parts`."
            )
        if cls.input:
            INPUT_TYPES[cls.input] = InputType(cls.dtype, cls.is_covariate, cls.blank)

    def recognises(self, column: Column) -> bool:
        """Whether a column for which no role is set has this one."""
        return False

    def why_useless(self, column: Column) -> str | None:
        """Of a column that it has recognised: the reason to leave it out, if there is one."""
        return None

    def fields_for(self, column: Column) -> dict[str, Any]:
        """The fields of its features that the look of the column decides, before any fitting."""
        return {}

    # For a role that has settings under `encoder.`

    def backbone_fields(self, backbones: Backbones, rules: Rules) -> dict[str, Any]:
        """The fields of its features that its backbone decides, if it has one."""
        return {}

    def fit_for_backbone(self, feature: Feature, values: TrainingValues, rules: Rules) -> Feature:
        """One of those features, with what its preprocessing learns from the training rows."""
        return feature

    def backbone_encoder(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> FeatureEncoder:
        """What fills those features, in place of the `encoder` of their input."""
        raise NotImplementedError

    # For the input that it owns

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        """The feature with what it learns from the training rows."""
        return feature

    def further_features(self, feature: Feature, values: TrainingValues, options: FitOptions) -> list[Feature]:
        """Fitted features of the same cells that follow a fitted one, to hold what it leaves out."""
        return []

    def extend(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        """A fitted feature, ready for the further rows of `strategy=transfer`."""
        return feature

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        """What embeds the input in `encoder=tabular`."""
        return _AsItIs(sum(feature.width for feature in features), options.copies)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        """What linear models see. A vocabulary gets `levels` columns; `gaps` are the numeric features seen missing."""
        return PlainColumns([f"{each.title} [{at}]" for each in features for at in range(each.width)])

    def tree_columns(self, features: Sequence[Feature], x: Tensor) -> Tensor:
        """What trees see of the input `[B, columns]`. NaN is a missing value."""
        return x


ROLES: Registry[Role] = Registry("column role", "polytask.columns")
"""The column roles, by the name that `data.roles` takes."""


def role_named(name: str) -> Role:
    return ROLES[name]()


def roles_by_precedence() -> dict[str, Role]:
    roles = {name: role_named(name) for name in ROLES.names()}
    return dict(sorted(roles.items(), key=lambda item: -item[1].precedence))


def input_owners() -> dict[str, Role]:
    """The role that owns each input, by the input's name, in the order in which models take them."""
    owners: dict[str, Role] = {}
    for role in map(role_named, ROLES.names()):
        if role.input and owners.setdefault(role.input, role) is not role:
            raise PolytaskError(f"Two column roles own the input {role.input!r}. Give yours another name.")
    return {name: owners[name] for name in in_input_order(owners)}
