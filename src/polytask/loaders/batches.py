"""Unpacks a user's batches of `(x, {task: labels})`, and marks which labels count."""

import copy
from collections import UserDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from polytask.core.errors import PolytaskError, listing, suggest
from polytask.loaders.tasks import StatedTask
from polytask.schema import Schema


@dataclass(frozen=True)
class Part:
    """Holds one loader's batch. A step with a loader for each task has several."""

    x: Any
    labels: Mapping[str, Any]
    only: Collection[str] | None = None  # the tasks that it is for, if not all that it has labels for

    def to(self, device: torch.device) -> "Part":
        return Part(moved(self.x, device), moved(self.labels, device), self.only)


def moved(value: Any, device: torch.device) -> Any:
    """Moves the tensors in any nesting of lists, dicts and objects that have `to`."""
    if is_dataclass(value) and not hasattr(value, "to"):  # Lightning refuses a frozen one
        return with_entries(value, [moved(entry, device) for entry in entries_of(value)])
    return move_data_to_device(value, device)


def entries_of(value: Any) -> list[Any]:
    """Lists what a dict, a list, a tuple or a dataclass holds."""
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    return list(value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ())


def with_entries(like: Any, entries: Sequence[Any]) -> Any:
    """Puts other entries into the same type, since a backbone may read them as attributes."""
    if is_dataclass(like):
        like = copy.copy(like)
        for field, entry in zip(fields(like), entries, strict=True):
            object.__setattr__(like, field.name, entry)
        return like
    if isinstance(like, Mapping):
        plain = dict(zip(like, entries, strict=True))
        return type(like)(plain) if isinstance(like, UserDict) else plain
    return type(like)(*entries) if hasattr(like, "_fields") else type(like)(entries)


class Labels(NamedTuple):
    """Holds a task's labels in one batch, in their own shape and units."""

    values: Any
    observed: Tensor  # for each position or, of labels that have a shape of their own, for each row


def parts_in(batch: Any, names: Sequence[str]) -> list[Part]:
    """Splits what Lightning has joined from several loaders. It gives None for one that ran out."""
    if isinstance(batch, Mapping) and all(part is None or _is_pair(part) for part in batch.values()):
        return [part_of(part, names, key if key in names else None) for key, part in batch.items() if part]
    if isinstance(batch, Sequence) and all(
        part is None or isinstance(part, Part) or is_labelled(part) for part in batch
    ):
        return [part_of(part, names) for part in batch if part]
    return [part_of(batch, names)]


def part_of(batch: Any, names: Sequence[str], task: str | None = None) -> Part:
    """Unpacks a batch. That of one `task`'s own loader may be `(x, labels)`."""
    if isinstance(batch, Part):
        return batch
    if is_labelled(batch):
        return Part(*batch)
    if task and _is_pair(batch):
        return Part(batch[0], {task: batch[1]})
    raise PolytaskError(
        f"A batch must be (x, {{task: labels}}), with the labels of {listing(map(repr, names), 5)} in a dict, and this "
        f"one is {described(batch)}. Return that from the data set's __getitem__."
    )


def _is_pair(batch: Any) -> bool:
    return isinstance(batch, list | tuple) and len(batch) == 2


def is_labelled(batch: Any) -> bool:
    return _is_pair(batch) and isinstance(batch[1], Mapping)


def described(value: Any) -> str:
    """Says what a value is, for a message: a tensor's shape, or else its type."""
    if isinstance(value, Tensor):
        return f"a tensor {list(value.shape)}"
    if isinstance(value, Mapping):
        return f"a dict of {listing(map(repr, value), 5)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, list | tuple) else "")


def labels_in(
    part: Part, tasks: Sequence[StatedTask], schema: Schema, device: torch.device, entire_space: bool = False
) -> dict[int, Labels]:
    """Returns the labels by their task's position.

    A funnel's step counts on the rows that passed the steps before it and, with `entire_space`, as 0 on the others.
    """
    names = [stated.name for stated in tasks]
    is_chosen = names if part.only is None else part.only
    if part.only is None:
        require_known(part, names)
    given = {
        at: _labels(stated, part.labels[stated.name], device)
        for at, stated in enumerate(tasks)
        if stated.name in part.labels
    }
    for task, chain in enumerate(schema.chains):  # the rows that stopped earlier count for a funnel's product
        if task not in given and all(step in given for step in chain[:-1]) and len(chain) > 1:
            given[task] = Labels(*map(torch.zeros_like, given[chain[-2]]))
    chosen = {}
    for task in (task for task in given if names[task] in is_chosen):
        values, observed = given[task]
        stopped = torch.zeros_like(observed)
        for step in schema.chains[task][:-1]:
            if step not in given or given[step].values.shape != values.shape:
                raise PolytaskError(
                    f"{names[task]!r} is given {names[step]!r}, so its batches need labels for that task too, in the "
                    f"same shape {list(values.shape)}. Give both from one loader."
                )
            stopped |= given[step].observed & (given[step].values == 0)
            observed = observed & given[step].observed & ~stopped
        chosen[task] = (
            Labels(values.where(~stopped, 0), observed | stopped)
            if entire_space and tasks[task].given
            else Labels(values, observed)
        )
    return chosen


def require_known(part: Part, names: Sequence[str]) -> None:
    if not part.labels:
        raise PolytaskError(f"A batch has no labels. Give those of {listing(map(repr, names), 5)} in its dict.")
    if unknown := [name for name in part.labels if name not in names]:
        raise PolytaskError(
            f"A batch has labels for the unknown task {unknown[0]!r} ({described(part.labels[unknown[0]])}). "
            f"{suggest(unknown[0], names)} Rename them, leave them out, or add the task."
        )


def _labels(stated: StatedTask, given: Any, device: torch.device) -> Labels:
    task = stated.task
    if stated.is_custom and not isinstance(given, Tensor):  # such as the boxes in each picture
        return Labels(
            given, torch.ones(len(given) if isinstance(given, Sequence) else 1, dtype=torch.bool, device=device)
        )
    try:
        values = torch.atleast_1d(torch.as_tensor(given, device=device))
    except (TypeError, ValueError, RuntimeError):
        raise PolytaskError(f"The labels of {task.name!r} are not numbers. Give classes as 0, 1, 2, ...") from None
    if task.label_shape:
        return _shaped(stated, values)
    if not stated.is_custom:  # a large number, such as a time, keeps its digits until it is scaled
        values = values.double() if values.itemsize == 8 and not task.has_classes else values.float()
    observed = ~values.isnan()
    if stated.ignore is not None:
        observed &= values != stated.ignore
    if task.has_classes:
        observed &= values >= 0
    return Labels(values, observed.reshape(len(values), -1).any(1) if stated.is_custom else observed)


def _shaped(stated: StatedTask, values: Tensor) -> Labels:
    task = stated.task
    if values.shape[1:] != task.label_shape:
        expected = ", ".join(["rows", *map(str, task.label_shape)])
        raise PolytaskError(f"The labels of {task.name!r} have shape {list(values.shape)}. Give [{expected}].")
    if not torch.can_cast(values.dtype, task.label_dtype):
        raise PolytaskError(f"The labels of {task.name!r} are {values.dtype}. Give {task.label_dtype}.")
    return Labels(values.to(task.label_dtype), task.has_label(values.to(task.label_dtype)))


def first_tensor(x: Any, axes: int = 1) -> Tensor | None:
    """Finds the first tensor in a backbone's input that has at least so many axes."""
    if isinstance(x, Tensor):
        return x if x.ndim >= axes else None
    return next((found for value in entries_of(x) if (found := first_tensor(value, axes)) is not None), None)


def take_rows(value: Any, rows: slice, count: int) -> Any:
    """Takes some of the `count` rows of an input or of labels, from each tensor and list in it that has so many."""
    entries = entries_of(value)
    is_record = isinstance(value, Mapping) or is_dataclass(value) or hasattr(value, "_fields")
    if is_record or (entries and all(isinstance(entry, Tensor) and entry.shape[:1] == (count,) for entry in entries)):
        return with_entries(value, [take_rows(entry, rows, count) for entry in entries])
    has_rows = (
        value.shape[:1] == (count,)
        if hasattr(value, "shape")
        else isinstance(value, list | tuple) and len(value) == count
    )
    return value[rows] if has_rows else value
