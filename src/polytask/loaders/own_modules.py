"""Makes a user's own backbone and heads ready to train."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from polytask.core.errors import PolytaskError, first_line
from polytask.core.seeds import all_seeded
from polytask.loaders.batches import Part, described
from polytask.loaders.layout import entry_for, looking
from polytask.loaders.tasks import StatedTask

TRAINED_HEADS: WeakSet[nn.Module] = WeakSet()  # which a comparison must not start from
FAR = 100.0  # beyond what a scaled label reaches


def _is_function(backbone: Any) -> bool:
    return callable(backbone) and not isinstance(backbone, nn.Module)


def as_module(backbone: Any) -> nn.Module:
    """Takes a module, or a list of stages."""
    is_listed = isinstance(backbone, list | tuple | nn.ModuleList)
    if not all(isinstance(module, nn.Module) for module in (backbone if is_listed else [backbone])):
        raise PolytaskError(
            f"The backbone is {described(backbone)}. Give an object of torch.nn.Module, or a list of them."
        )
    return nn.Sequential(*backbone) if is_listed else backbone


def built_backbone(backbone: Any, seed: int) -> nn.Module:
    """Also takes a function that builds it, whose random weights then follow from the seed."""
    if _is_function(backbone):
        try:
            with all_seeded(seed, "backbone"):
                backbone = backbone()
        except TypeError as error:
            raise PolytaskError(
                f"Cannot build the backbone: {first_line(error)}. It is called without arguments."
            ) from error
    return as_module(backbone)


def tasks_for(backbone: Any, tasks: Any) -> Any:
    """Gives a backbone that is built anew copies of the tasks, so that their heads start anew too."""
    return copied(tasks) if _is_function(backbone) else tasks


def copied(objects: Any) -> Any:
    try:
        return copy.deepcopy(objects)
    except (TypeError, RuntimeError) as error:
        raise PolytaskError(f"Each run needs its own backbone and heads, and copying them fails: {error}") from error


def start_training(module: nn.Module, is_whole: bool = True) -> None:
    """Puts a pretrained model, which comes in evaluation mode, into training mode, also inside another module.

    A single layer or a frozen part in evaluation mode is meant so.
    """
    children = list(module.children())
    if module.training:
        for child in children:
            start_training(child, is_whole=False)
    elif is_whole or (children and any(weight.requires_grad for weight in module.parameters())):
        module.train()


def unscaled_where_bounded(
    backbone: nn.Module, stated: Sequence[StatedTask], scaled: Sequence[StatedTask], parts: Sequence[Part]
) -> list[StatedTask]:
    """Takes back the mean and scale from the labels of a head that ends in a bound, such as a Softplus.

    Its bound is meant in the label's units.
    """
    lacking = {task.name for task in stated if task.lacks_scale and task.has_own_head}

    def is_bounded(task: StatedTask) -> bool:
        x = next((part for part in parts if task.name in part.labels), parts[0]).x
        with looking(backbone), looking(task.head):
            features = entry_for(task, backbone(x))
            return any(_output_from(task.head, features, far) / far < 0.1 for far in (-FAR, FAR))

    return [task.changed(mean=0.0, scale=1.0) if task.name in lacking and is_bounded(task) else task for task in scaled]


def _output_from(head: nn.Module, features: Any, value: float) -> float:
    """Returns the head's mean output if all its layers with weights give this value."""

    def fill(layer: nn.Module, inputs: Any, output: Any) -> Any:
        return torch.full_like(output, value) if isinstance(output, Tensor) else None

    with ExitStack() as hooks:
        for layer in (layer for layer in head.modules() if list(layer.parameters(recurse=False))):
            hooks.enter_context(layer.register_forward_hook(fill))
        output = head(features)
    return float(output.mean()) if isinstance(output, Tensor) and list(head.parameters()) else value
