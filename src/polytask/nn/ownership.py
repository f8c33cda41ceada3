"""Records which parameters are shared, and which slices belong to one task."""

from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def per_task(module: M, tasks: Sequence[int] | None = None) -> M:
    """Declares that the first axis of each parameter of a module splits evenly among the tasks, in order.

    Args:
        module: The module, which is returned.
        tasks: The positions of the tasks that own it, where they are not all.

    Example:
        ```python
        towers = per_task(BatchedMLP(len(tasks), 32, [16]))
        ```
    """
    module.__dict__["owners"] = tasks
    return module


def owners(network: nn.Module, task_count: int) -> dict[str, list[int]]:
    """Returns the tasks that split each parameter, by its name. Shared parameters are absent."""
    found = {}
    for prefix, module in network.named_modules():
        if "owners" in module.__dict__:
            tasks = list(module.__dict__["owners"] or range(task_count))
            found.update({name: tasks for name, _ in module.named_parameters(prefix)})
    return found


def spread(marked: Tensor, tasks: Sequence[int] | Tensor, parameter: Tensor) -> Tensor:
    """Turns `marked` [T] into a mask that broadcasts over a parameter which `tasks` split."""
    per_slice = marked[tasks].repeat_interleave(len(parameter) // len(tasks))
    return per_slice.view(-1, *[1] * (parameter.ndim - 1))


def owned_by(marked: Tensor, tasks: Sequence[int] | Tensor, parameter: Tensor) -> Tensor:
    """Does as `spread` does, but the parameter of a single task may be a scalar."""
    return marked[int(tasks[0])].clone() if len(tasks) == 1 else spread(marked, tasks, parameter)
