"""Stores what a gradient method remembers between steps, so that a resumed run goes on as it would have."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from polytask.objectives.gradients.base import Aggregator, GradientMethod

SCALARS = (bool, int, float, str, torch.dtype, torch.device, type(None))
Place = tuple[str, Any, Callable[[Any], None]]  # its path, its value, and how to set that


class ResumableMethod:
    """Calls a gradient method. Its state is all the plain data that it holds.

    `state_dict` would not do: TorchJD's stateful methods keep their tensors as attributes, and make them at first use.
    """

    def __init__(self, method: Aggregator | GradientMethod) -> None:
        self.method = method
        self._stored: dict[str, Any] = {}  # restored, and waiting for the first call

    def __call__(self, matrix: Tensor, tasks: Sequence[int], losses: Tensor) -> Tensor:
        """Combines the rows of `matrix`, which are the gradients of these tasks' weighted `losses`."""
        if isinstance(self.method, nn.Module):
            self.method.to(matrix.device)
        if self._stored:
            self._put_back(matrix)
        if isinstance(self.method, GradientMethod):
            return self.method(matrix, list(tasks), losses)
        return self.method(matrix)

    def state(self) -> dict[str, Any]:
        """Returns the state in types that a checkpoint can hold without code."""
        return self._stored or {path: tree_map(_storable, value) for path, value, _ in _places(self.method, "", set())}

    def restore(self, state: dict[str, Any]) -> None:
        self._stored = state

    def _put_back(self, matrix: Tensor) -> None:
        """Restores the state. A function gets a first call, to build what no file can hold, such as a solver."""
        stored, self._stored = self._stored, {}
        if not isinstance(self.method, GradientMethod):
            with torch.random.fork_rng([matrix.device] if matrix.is_cuda else []):
                self.method(matrix)
        for path, present, assign in list(_places(self.method, "", set())):
            if path in stored:
                device = present.device if isinstance(present, Tensor) else matrix.device
                value = tree_map(partial(_revived, device=device), stored[path], is_leaf=_is_array)
                if isinstance(present, nn.Parameter):
                    present.data = value
                else:
                    assign(value)


def _places(holder: Any, path: str, seen: set[int]) -> Iterator[Place]:
    """Yields the plain data among an object's attributes or a closure's variables, and in the callables there."""
    if id(holder) in seen or isinstance(holder, type):
        return
    seen.add(id(holder))
    for name, value, assign in _parts(holder):
        if _is_plain(value):
            yield f"{path}{name}", value, assign
        elif callable(value):
            yield from _places(value, f"{path}{name}.", seen)


def _parts(holder: Any) -> Iterator[Place]:
    if isinstance(holder, MethodType):
        holder = holder.__self__
    if isinstance(holder, FunctionType):
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            yield name, cell.cell_contents, partial(setattr, cell, "cell_contents")
    attributes = dict(getattr(holder, "__dict__", {}))
    if isinstance(holder, nn.Module):
        own = {name: value for name, value in attributes.items() if name not in vars(nn.Module())}
        attributes = own | holder._buffers | holder._parameters | holder._modules
    for name, value in attributes.items():
        if not name.startswith("__"):
            yield name, value, partial(setattr, holder, name)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, Tensor) or type(value) in SCALARS


def _storable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return {"numpy": torch.tensor(value)}
    return value.detach().clone() if isinstance(value, Tensor) else value


def _is_array(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"numpy"}


def _revived(value: Any, device: torch.device) -> Any:
    if _is_array(value):
        return value["numpy"].cpu().numpy().copy()[()]
    return value.to(device, copy=True) if isinstance(value, Tensor) else value
