"""Checks a user's batches of `(x, {task: labels})`, and packs the labels that are one number into one tensor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from polytask.core.errors import PolytaskError, listing, suggest
from polytask.schema import Schema
from polytask.tasks.base import Task

MISSING_CLASS = -1


class Labels(NamedTuple):
    values: Tensor  # [B, S], NaN where missing. A target with a `label_shape` has 0 in its labelled rows
    shaped: dict[int, Tensor]  # by a target's position, [B, *label_shape]

    @staticmethod
    def concatenate(parts: Sequence["Labels"]) -> "Labels":
        shaped = {target: torch.cat([part.shaped[target] for part in parts]) for target in parts[0].shaped}
        return Labels(torch.cat([part.values for part in parts]), shaped)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Labels":
        return Labels(function(self.values), {target: function(labels) for target, labels in self.shaped.items()})


def batches_in(batch: Any) -> list[Any]:
    """Returns the batch of each loader. Lightning joins them in a list or a dict, with None for a loader that ran out.

    Anything else is taken for one batch.
    """
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    if is_labelled(batch) or not isinstance(parts, Sequence):
        return [batch]
    present = [part for part in parts if part is not None]
    return present if present and all(map(is_labelled, present)) else [batch]


def is_labelled(batch: Any) -> bool:
    return isinstance(batch, Sequence) and len(batch) == 2 and isinstance(batch[1], Mapping)


def inputs_and_labels(batch: Any, schema: Schema, device: torch.device) -> tuple[Any, Labels]:
    """Returns the backbone's input, and the checked labels."""
    names = [task.name for task in schema.targets]
    if not is_labelled(batch):
        raise PolytaskError(
            f"A batch must be (x, {{task: labels}}), with the labels of {listing(map(repr, names), 5)} in a dict. "
            "Return that from the data set's __getitem__."
        )
    x, given = batch
    absent = [name for name in names if name not in given]
    unknown = [str(name) for name in given if name not in names]
    if absent and (unknown or not given):
        raise PolytaskError(f"The batch has no labels for the task {absent[0]!r}. {suggest(absent[0], unknown)}")
    columns = {task.name: _checked(task, given[task.name], device) for task in schema.targets if task.name in given}
    sizes = {f"{name!r} has": len(column) for name, column in columns.items()}
    if isinstance(x, Tensor):
        sizes["x has"] = len(x)
    if len(set(sizes.values())) > 1:
        found = listing(f"{name} {size}" for name, size in sizes.items())
        raise PolytaskError(f"The rows of a batch differ in number: {found}. Give every row a label, NaN if missing.")
    missing = torch.full((next(iter(sizes.values())),), torch.nan, device=device)
    shaped = {}
    for index, task in enumerate(schema.targets):
        if task.label_shape:
            shaped[index] = torch.zeros(len(missing), *task.label_shape, dtype=task.label_dtype, device=device)
            if task.name in columns:
                counts = task.has_label(columns[task.name])
                shaped[index][counts] = columns[task.name][counts]
                columns[task.name] = missing.masked_fill(counts, 0)
    values = torch.stack([columns.get(name, missing) for name in names], 1)
    return x, Labels(_within_funnels(schema, values), shaped)


def _checked(task: Task, labels: Any, device: torch.device) -> Tensor:
    try:
        tensor = torch.as_tensor(labels, device=device)
    except (TypeError, ValueError, RuntimeError):
        raise PolytaskError(f"The labels of {task.name!r} are not numbers. Give classes as 0, 1, 2, ...") from None
    return _shaped(task, tensor) if task.label_shape else _column(task, tensor.float())


def _shaped(task: Task, labels: Tensor) -> Tensor:
    if labels.shape[1:] != task.label_shape:
        expected = ", ".join(["rows", *map(str, task.label_shape)])
        raise PolytaskError(f"The labels of {task.name!r} have shape {list(labels.shape)}. Give [{expected}].")
    if not torch.can_cast(labels.dtype, task.label_dtype):
        raise PolytaskError(f"The labels of {task.name!r} are {labels.dtype}. Give {task.label_dtype}.")
    labels = labels.to(task.label_dtype)
    task.check_labels(labels.cpu().numpy())
    return labels


def _column(task: Task, column: Tensor) -> Tensor:
    if column.ndim == 0 or column.numel() != len(column):
        raise PolytaskError(
            f"The labels of {task.name!r} have shape {list(column.shape)}. "
            "Give one number for each row: a value, or a class's index."
        )
    column = column.flatten()
    if task.classes:
        column = column.masked_fill(column == MISSING_CLASS, torch.nan)
        wrong = (column < 0) | (column >= len(task.classes)) | (column.frac() > 0)
        expected = f"a class from 0 to {len(task.classes) - 1}, or {MISSING_CLASS}"
    else:
        wrong, expected = column.isinf(), "a finite number, or NaN"
        task.check_range(column.cpu().numpy(), lambda row: f"row {row + 1} of a batch")
        task.check_labels(column.cpu().numpy())
    if wrong.any():
        raise PolytaskError(f"{task.name!r} has the label {column[wrong][0]:g}. Give {expected} for a missing label.")
    return column


def _within_funnels(schema: Schema, values: Tensor) -> Tensor:
    """Keeps the labels of a funnel's step only on the rows that passed the steps before it."""
    if not any(task.given for task in schema.targets):
        return values
    reached = torch.stack([(values[:, list(chain[:-1])] == 1).all(1) for chain in schema.chains], 1)
    return values.masked_fill(~reached, torch.nan)
