"""Matches a task's outputs to its labels, and sums its loss over the labelled positions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from polytask.core.errors import PolytaskError, first_line
from polytask.loaders.batches import Labels, described, take_rows
from polytask.loaders.network import BackboneNetwork
from polytask.loaders.tasks import StatedTask
from polytask.nn.funnels import joint_logit
from polytask.nn.positions import is_map, resized, width_first
from polytask.tasks.base import Task

MOST_STRETCH = 2  # how much more a map may be enlarged along one axis than along another


def matched(stated: StatedTask, outputs: Any, labels: Labels, members: int) -> tuple[Any, Labels]:
    """Returns outputs [W, members B, *grid] and checked labels [B, *grid]. A custom task keeps its labelled rows."""
    task, (values, observed) = stated.task, labels
    if stated.is_custom:
        if isinstance(values, Tensor) and not observed.all():
            return take_rows(outputs, observed, len(values)), Labels(values[observed], observed[observed])  # type: ignore[arg-type]
        return outputs, labels
    expected = (outputs.shape[1] // members, *outputs.shape[2:])
    if observed.ndim == len(expected) + 1 and not task.label_shape:  # such as depths [B, 1, H, W]
        axis = 1 if is_map(outputs) else -1
        values, observed = values.squeeze(axis), observed.squeeze(axis)
    if is_map(outputs) and observed.ndim == len(expected) and _is_like(observed.shape[1:], expected[1:]):
        outputs, expected = resized(outputs, observed.shape[1:]), (expected[0], *observed.shape[1:])
    if observed.shape != expected:
        raise PolytaskError(
            f"The labels of {task.name!r} have shape {list(labels.values.shape)}, and its features call for "
            f"{list(expected)}{_advice(outputs)}"
        )
    _require_valid(task, values, observed)
    return outputs.float(), Labels(values, observed)


def _is_like(grid: tuple[int, ...], of_map: tuple[int, ...]) -> bool:
    factors = [size / own for size, own in zip(grid, of_map, strict=True)]
    return max(factors) <= MOST_STRETCH * min(factors)


def _advice(outputs: Tensor) -> str:
    if is_map(outputs):
        return " or a map of those proportions. Give a label for each pixel, and features [B, D, h, w]."
    if outputs.ndim == 3:
        return '. Give a label for each token, or name pooled features as the task\'s "input".'
    return '. Give one number for each row: a value, or a class\'s index. Make several labels a row a task each, or one of the kind "custom". For a label at each position, give the task features for each.'


def _require_valid(task: Task, values: Tensor, observed: Tensor) -> None:
    if task.label_shape:
        task.check_labels(values.cpu().numpy())
        return
    if task.has_classes:
        wrong = (values >= len(task.classes)) | (values.frac() > 0)
        expected = f"a class from 0 to {len(task.classes) - 1}, or -1"
    else:
        wrong, expected = values.isinf(), "a finite number, or NaN"
    if (wrong := wrong & observed).any():
        label = values[wrong][0]
        raise PolytaskError(
            f'{task.name!r} has the label {label:g}. Give {expected} for a missing label, or set "ignore": {label:g}.'
        )
    if task.label_range != Task.label_range or task.defines("check_labels"):
        numbers = values.where(observed, torch.nan).flatten().cpu().numpy()
        task.check_range(numbers, lambda at: f"row {at * len(values) // len(numbers) + 1} of a batch")
        task.check_labels(numbers)


def loss_sums(network: BackboneNetwork, x: Any, labels: Mapping[int, Labels], entire_space: bool) -> dict[int, Tensor]:
    """Runs the network for the tasks that have labels, and returns each one's summed loss."""
    chains = {task: network.schema.chains[task] if entire_space else (task,) for task in labels}
    outputs, sums = network(x, sorted({step for chain in chains.values() for step in chain})), {}
    for task, chain in chains.items():
        own, checked = matched(network.tasks[task], outputs[task], labels[task], network.members)
        if len(chain) > 1:
            steps = [resized(outputs[step].float(), own.shape[2:])[0] for step in chain]
            own = torch.cat([joint_logit(torch.stack(steps))[None], own[1:]])
        sums[task] = loss_sum(network.tasks[task], own, checked, network.members)
    return sums


def loss_sum(stated: StatedTask, outputs: Any, labels: Labels, members: int) -> Tensor:
    """Takes what `matched` returns, with at least one label. The members' losses are averaged."""
    task, (values, observed) = stated.task, labels
    if stated.is_custom:
        pair = (outputs, values) if takes_whole_rows(stated.loss) else labelled_positions(stated, outputs, values)
        return _own_loss(stated, *pair) * observed.sum()
    outputs = outputs.flatten(1)
    values, observed = values.reshape(observed.numel(), *task.label_shape), observed.flatten()
    if members > 1:
        values, observed = torch.cat([values] * members), observed.repeat(members)
    if callable(stated.loss):
        outputs, values = outputs[:, observed], values[observed]
        shown = (outputs if task.has_classes else task.activate(outputs)).T.squeeze(1)
        return (
            _own_loss(stated, shown, values.long() if task.has_classes and task.width > 1 else values.to(shown.dtype))
            * len(values)
            / members
        )
    # No mask can undo an infinite loss, so the first real label stands in for the missing ones.
    values = values.where(observed.view(-1, *[1] * len(task.label_shape)), values[observed.byte().argmax()])
    scaled = values if task.label_shape else ((values - task.mean) / task.scale).to(outputs.dtype)
    return (task.loss(outputs[None], scaled[None])[0] * observed).sum() / members


def takes_whole_rows(loss_or_metric: Any) -> bool:
    return bool(getattr(loss_or_metric, "whole_rows", False))


def labelled_positions(stated: StatedTask, outputs: Any, values: Any) -> tuple[Any, Any]:
    """Where some of a custom task's tokens or pixels have no label, returns the others as rows."""
    if not isinstance(outputs, Tensor) or not isinstance(values, Tensor) or outputs.ndim < 3:
        return outputs, values
    has_channels = values.ndim == outputs.ndim
    positions, labels = width_first(outputs), width_first(values) if has_channels else values[None]
    is_missing = (labels.isnan() | (labels == (torch.nan if stated.ignore is None else stated.ignore))).all(0)
    if is_missing.shape != positions.shape[1:] or not is_missing.any():
        return outputs, values
    kept = labels[:, ~is_missing].T
    return positions[:, ~is_missing].T, kept if has_channels else kept[:, 0]


def _own_loss(stated: StatedTask, outputs: Any, labels: Any) -> Tensor:
    shapes = f"outputs that are {described(outputs)} and labels that are {described(labels)}"
    try:
        loss = stated.loss(outputs, labels)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise PolytaskError(
            f"The loss of {stated.name!r} fails on {shapes}: {first_line(error)}. Make them agree."
        ) from error
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise PolytaskError(
            f"The loss of {stated.name!r} gives {described(loss)} for {shapes}. It must give their mean."
        )
    if isinstance(labels, Tensor) and labels.isnan().any() and loss.isnan():
        raise PolytaskError(
            f"The loss of {stated.name!r} is NaN, since only a part of a row's or a position's labels is missing. "
            "Let the loss leave those out, or make each number a task."
        )
    return loss.reshape(()).float()
