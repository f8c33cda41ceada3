"""Takes each task's gradient, and makes a step follow what a gradient method makes of them.

The method's result enters the loss as a zero that has that gradient. The loss stays an ordinary scalar, so clipping,
accumulation and DDP need not know.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils._pytree import tree_map_only

from polytask.objectives.method_state import ResumableMethod


def jacobian(losses: Sequence[Tensor], tensors: Sequence[Tensor], world_size: int = 1, scale: float = 1.0) -> Tensor:
    """Returns each loss's gradient as a row, averaged over the ranks as DDP would. The graph is kept.

    The backward passes are `scale` times as large, so that they do not underflow under 16-mixed.
    """
    sizes = [tensor.numel() for tensor in tensors]
    matrix = losses[0].new_empty(len(losses), sum(sizes), dtype=torch.promote_types(losses[0].dtype, torch.float32))
    for row, loss in zip(matrix, losses, strict=True):
        is_reached = loss.requires_grad and tensors  # a rank may have no label of a task that others have
        gradients = (
            torch.autograd.grad(loss, tensors, torch.full_like(loss, scale), retain_graph=True, allow_unused=True)
            if is_reached
            else [None] * len(sizes)
        )
        for place, gradient in zip(row.split(sizes), gradients, strict=True):
            if gradient is None:
                place.zero_()
            else:
                place.view(gradient.shape).copy_(gradient)
    if world_size > 1:
        distributed.all_reduce(matrix)
    return matrix if world_size * scale == 1 else matrix.div_(world_size * scale)


def aggregated(method: ResumableMethod, matrix: Tensor, tasks: Sequence[int], losses: Tensor) -> Tensor:
    """Combines the gradients of `tasks`. Those that are zero take no part, and with an overflow all are summed."""
    with torch.autocast(matrix.device.type, enabled=False):
        largest = torch.maximum(matrix.amax(1), -matrix.amin(1)).tolist() if matrix.numel() else []
        usable = [row for row, size in enumerate(largest) if size] if all(map(math.isfinite, largest)) else []
        if len(usable) < 2:
            return matrix.sum(0)
        return method(
            matrix if len(usable) == len(matrix) else matrix[usable], [tasks[row] for row in usable], losses[usable]
        )


def correction(
    method: ResumableMethod,
    terms: Tensor,
    losses: Tensor,
    tasks: Sequence[int],
    shared: Sequence[Tensor],
    features: Sequence[Tensor] = (),
    world_size: int = 1,
    scale: float = 1.0,
) -> Tensor:
    """Returns a zero which, added to the terms' sum, turns its gradient on `shared` and `features` into the method's.

    `losses` are each task's weight times its loss, which have the terms' gradients without their constants.
    A gradient on the features stops at the encoder, which so needs only the step's one backward pass.
    """
    rows = [terms[task] for task in tasks]
    of_shared = jacobian(rows, shared, world_size, scale)
    of_features, own = _side_by_side(jacobian(rows, features, scale=scale) / world_size, world_size)
    matrix = torch.cat([of_shared, of_features], 1) if of_features.numel() else of_shared
    change = aggregated(method, matrix, tasks, losses[list(tasks)]) - matrix.sum(0)
    for_shared, for_features = change.split([of_shared.shape[1], of_features.shape[1]])
    return zero_with_gradient([*shared, *features], torch.cat([for_shared, world_size * for_features[own]]))


def _side_by_side(columns: Tensor, world_size: int) -> tuple[Tensor, slice]:
    """Joins the ranks' columns, which may differ in number, and says which of them are this rank's."""
    if world_size == 1:
        return columns, slice(None)
    sizes = [columns.new_zeros((), dtype=torch.int64) for _ in range(world_size)]
    distributed.all_gather(sizes, sizes[0] + columns.shape[1])
    start = int(sum(sizes[: distributed.get_rank()]))
    joined = nn.functional.pad(columns, (start, int(sum(sizes)) - start - columns.shape[1]))
    distributed.all_reduce(joined)
    return joined, slice(start, start + columns.shape[1])


def zero_with_gradient(tensors: Sequence[Tensor], gradient: Tensor | None = None) -> Tensor:
    """Returns a zero whose gradient on the tensors, flattened and joined, is the given one, or else zero."""
    return _Zero.apply(gradient, *tensors)


class _Zero(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, gradient: Tensor | None, *tensors: Tensor) -> Tensor:
        context.gradient, context.shapes = gradient, [tensor.shape for tensor in tensors]
        return (tensors[0] if gradient is None else gradient).new_zeros(())

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        if context.gradient is None:
            return None, *(scale.new_zeros(shape) for shape in context.shapes)
        parts = context.gradient.split([shape.numel() for shape in context.shapes])
        return None, *(scale * part.view(shape) for part, shape in zip(parts, context.shapes, strict=True))


@contextmanager
def noting_outputs(encoder: nn.Module, features: list[Tensor]) -> Iterator[None]:
    """Adds what the encoder returns to `features`. Each is a new view, so that none of them is computed from another."""

    def note(module: nn.Module, inputs: Any, output: Any) -> Any:
        views: dict[int, Tensor] = {}
        viewed = tree_map_only(Tensor, lambda tensor: views.setdefault(id(tensor), tensor.view_as(tensor)), output)
        features.extend(view for view in views.values() if view.requires_grad)
        return viewed

    with encoder.register_forward_hook(note):
        yield
