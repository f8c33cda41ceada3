"""Holds encoded rows. The same types serve a whole split and one batch of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

UNKNOWN = 0  # the slot of categories that training did not see
PADDING = -1  # fills a list column after its last item
ALWAYS_PRESENT = ("numeric", "categorical", "lists")  # inputs that have no columns where no feature goes into them


def _take(tensor: Tensor, rows: Tensor | slice) -> Tensor:
    return tensor[rows] if isinstance(rows, slice) else tensor.index_select(0, rows)


class Inputs:
    """Holds what a model is given for B rows: a tensor `[B, columns]` for each input, by name, and each row's `group`.

    Args:
        numeric: float32, centred and scaled, NaN where missing.
        categorical: int32 slots.
        lists: int32 slots, the list columns side by side, each filled up with -1.
        group: `[B]` int64, the row's value of the task column, or 0.
        **others: The inputs of further roles.

    Example:
        ```python
        inputs.numeric  # the same as inputs["numeric"]
        ```
    """

    __slots__ = ("group", "tensors")

    def __init__(self, numeric: Tensor, categorical: Tensor, lists: Tensor, group: Tensor, **others: Tensor) -> None:
        self.tensors = {"numeric": numeric, "categorical": categorical, "lists": lists, **others}
        self.group = group

    @property
    def numeric(self) -> Tensor:
        return self.tensors["numeric"]

    @property
    def categorical(self) -> Tensor:
        return self.tensors["categorical"]

    @property
    def lists(self) -> Tensor:
        return self.tensors["lists"]

    @property
    def rows(self) -> int:
        return self.group.shape[0]

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def as_dict(self) -> dict[str, Tensor]:
        """Returns the inputs and `group` by name, as the constructor takes them."""
        return self.tensors | {"group": self.group}

    def replace(self, **changes: Tensor) -> "Inputs":
        """Returns a copy with other tensors under some names."""
        return Inputs(**self.as_dict() | changes)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        """Applies `function` to every input and to `group`."""
        return Inputs(**{name: function(tensor) for name, tensor in self.as_dict().items()})

    def take(self, rows: Tensor | slice) -> "Inputs":
        """Returns the chosen rows."""
        return self.map(lambda tensor: _take(tensor, rows))

    def to(self, device: torch.device, **options: Any) -> "Inputs":
        """Moves the tensors to another device."""
        return self.map(lambda tensor: tensor.to(device, **options))

    @staticmethod
    def concatenate(parts: Sequence["Inputs"]) -> "Inputs":
        """Joins the rows of all parts."""
        tensors: list[Mapping[str, Tensor]] = [part.as_dict() for part in parts]
        return Inputs(**{name: torch.cat([part[name] for part in tensors]) for name in tensors[0]})


pytree.register_pytree_node(  # so that vmap and export see the tensors
    Inputs,
    lambda inputs: (list(inputs.as_dict().values()), list(inputs.as_dict())),
    lambda tensors, names: Inputs(**dict(zip(names, tensors, strict=True))),
)


@dataclass(frozen=True)
class Batch:
    """Holds inputs with their labels. Gaps, one file per task, `where` and funnels all become `observed`."""

    inputs: Inputs
    labels: Tensor  # [B, S] float32, 0 where not observed
    observed: Tensor  # [B, S] bool
    weights: Tensor  # [B, S] float32
    # By a target's position, labels [B, *label_shape] that are more than one number. Its column of `labels` is 0.
    shaped_labels: Mapping[int, Tensor] = field(default_factory=dict)
    # [B, S] int8, what a table says beside a number, if anything: a bound's side, or the event that ended a time.
    qualifiers: Tensor | None = None

    def __len__(self) -> int:
        return self.inputs.rows

    def with_labels_mapped(self, inputs: Inputs, function: Callable[[Tensor], Tensor]) -> Self:
        """Returns a batch of `inputs`, with `function` applied to each tensor that describes the labels."""
        shaped = {target: function(labels) for target, labels in self.shaped_labels.items()}
        qualifiers = None if self.qualifiers is None else function(self.qualifiers)
        return type(self)(
            inputs, function(self.labels), function(self.observed), function(self.weights), shaped, qualifiers
        )

    def shaped(self, target: int) -> Tensor:
        """Returns the labels of a target that has a `label_shape`. A table's are pairs of a number and its qualifier."""
        if self.qualifiers is None:
            return self.shaped_labels[target]
        return torch.stack([self.labels[:, target], self.qualifiers[:, target].to(self.labels.dtype)], 1)

    def take(self, rows: Tensor | slice) -> Self:
        return self.with_labels_mapped(self.inputs.take(rows), lambda tensor: _take(tensor, rows))

    def to(self, device: torch.device) -> Self:
        return self.with_labels_mapped(self.inputs.to(device), lambda tensor: tensor.to(device))

    @staticmethod
    def concatenate(parts: Sequence["Batch"]) -> "Batch":
        labels, observed, weights = (
            torch.cat([getattr(part, name) for part in parts]) for name in ("labels", "observed", "weights")
        )
        shaped = {
            target: torch.cat([part.shaped_labels[target] for part in parts]) for target in parts[0].shaped_labels
        }
        qualifiers = [part.qualifiers for part in parts if part.qualifiers is not None]
        inputs = Inputs.concatenate([part.inputs for part in parts])
        return Batch(inputs, labels, observed, weights, shaped, torch.cat(qualifiers) if qualifiers else None)

    def per_task(self, values: Tensor, groups: int) -> Tensor:
        """Sums `values` [S, B] over each task's rows, which gives [T]."""
        if groups == 1:
            return values.sum(1)
        return values.new_zeros(len(values), groups).index_add(1, self.inputs.group, values).flatten()

    def labelled(self, groups: int) -> Tensor:
        """Counts each task's observed rows, [T]."""
        return self.per_task(self.observed.T.long(), groups)

    def cells_of(self, tasks: Tensor) -> Tensor:
        """Marks which label cells [B, S] belong to the tasks marked in `tasks` [T]."""
        return tasks.view(self.labels.shape[1], -1).T[self.inputs.group]
