"""Defines what every column role provides.

A role turns a column into features. Each feature goes into one of a model's inputs, a tensor `[B, width]`. A role such as
`date` only splits its column into features of other roles' inputs. A role such as `numeric` also owns an input: it says
how the features there are fitted, encoded and embedded.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from polytask.columns.encoding import CellType, FeatureEncoder, whole_column
from polytask.columns.fitting import Column, FitOptions, TrainingValues
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns, Unchanged
from polytask.core.errors import PolytaskError
from polytask.core.features import INPUT_TYPES, Feature, InputType, in_input_order
from polytask.core.registry import Registry
from polytask.core.rules import Rules
from polytask.pretrained.settings import Backbones
from polytask.pretrained.store import Backbone, Place
from polytask.pretrained.traceable import Traceable, refusal

# What a role does for an input that it owns.
OF_AN_INPUT = ("encoder", "fit", "further_features", "extend", "layer", "plain_columns", "tree_columns")


class Role:
    """Says how a column becomes inputs of a model. Each role is a subclass, and all other code asks it what to do.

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
    takes_lists: ClassVar[bool] = False  # a cell may be a real list, and reaches its encoder as one
    item_type: ClassVar[Literal["text", "number"]] = "text"  # of such a list
    package: ClassVar[str | None] = None  # one that its `split` imports by name, and an export's script so needs
    takes_files: ClassVar[bool] = False  # a cell is a path or bytes, and may come in a pair after its table's folder

    input: ClassVar[str | None] = None
    dtype: ClassVar[torch.dtype] = torch.float32
    encoder: ClassVar[type[FeatureEncoder]]
    is_one_value: ClassVar[bool] = False
    is_covariate: ClassVar[bool] = True
    blank: ClassVar[float] = 0

    def __init_subclass__(cls) -> None:
        """Checks a new role. One that derives from another takes over neither its columns nor its input."""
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
        """Tells whether a column for which no role is set has this one."""
        return False

    def why_useless(self, column: Column) -> str | None:
        """Returns the reason to leave out a column that it has recognised, if there is one."""
        return None

    def fields_for(self, column: Column) -> dict[str, Any]:
        """Returns the fields of its features that the look of the column decides, before any fitting."""
        return {}

    # For a role that has settings under `encoder.`

    def backbone_fields(self, backbones: Backbones, rules: Rules) -> dict[str, Any]:
        """Returns the fields of its features that its backbone decides, if it has one."""
        return {}

    def fit_for_backbone(self, feature: Feature, values: TrainingValues, rules: Rules) -> Feature:
        """Returns one of those features with what its preprocessing learns from the training rows."""
        return feature

    def backbone_encoder(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> FeatureEncoder:
        """Returns the encoder that fills those features, in place of the `encoder` of their input."""
        raise NotImplementedError

    def traceable(self, backbone: Backbone, place: Place, tuned: Any) -> Traceable:
        """Returns the backbone as an export runs it. `tuned` is the network's layer that fine-tuned it, or None."""
        raise refusal([backbone], f"the role {type(self).__name__} defines no `traceable`")

    # For the input that it owns

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        """Returns the feature with what it learns from the training rows."""
        return feature

    def further_features(self, feature: Feature, values: TrainingValues, options: FitOptions) -> list[Feature]:
        """Returns fitted features of the same cells that follow a fitted one, to hold what it leaves out."""
        return []

    def extend(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        """Makes a fitted feature ready for the further rows of `strategy=transfer`."""
        return feature

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        """Returns the layer that embeds the input in `encoder=tabular`."""
        return Unchanged(sum(feature.width for feature in features), options.copies)

    def as_text(self, feature: Feature, number: float) -> str:
        """Writes a value of one of its numeric features, for the report."""
        return f"{number:,.0f}" if 10_000 <= abs(number) < 1e9 else f"{number:.4g}"

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        """Returns what linear models see. A vocabulary gets `levels` columns, and each feature in `gaps` a mark."""
        return PlainColumns([f"{feature.title} [{at}]" for feature in features for at in range(feature.width)])

    def tree_columns(self, features: Sequence[Feature], x: Tensor) -> Tensor:
        """Returns what trees see of the input `[B, columns]`. NaN is a missing value."""
        return x


ROLES: Registry[Role] = Registry("column role", "polytask.columns")
"""The column roles, by the name that `data.roles` takes."""


def role_named(name: str) -> Role:
    return ROLES[name]()


def roles_by_precedence() -> dict[str, Role]:
    roles = {name: role_named(name) for name in ROLES.names()}
    return dict(sorted(roles.items(), key=lambda pair: -pair[1].precedence))


def input_owners() -> dict[str, Role]:
    """Returns the role that owns each input, by the input's name, in the order in which models take them."""
    owners: dict[str, Role] = {}
    for role in map(role_named, ROLES.names()):
        if role.input and owners.setdefault(role.input, role) is not role:
            raise PolytaskError(f"Two column roles own the input {role.input!r}. Give yours another name.")
    return {name: owners[name] for name in in_input_order(owners)}
