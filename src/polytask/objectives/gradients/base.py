"""Defines what a gradient method is."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal

from torch import Tensor

from polytask.core.errors import PolytaskError, first_line
from polytask.core.registry import Registry
from polytask.core.settings import Record

Aggregator = Callable[[Tensor], Tensor]


class GradientOptions(Record):
    """Holds the `gradients.` settings that every method takes."""

    wrt: Literal["parameters", "features"] = "parameters"  # what the tasks' gradients are taken with respect to


class GradientMethod(ABC):
    """Combines the tasks' gradients, for a method that needs the losses or remembers something of each task.

    It gets only the tasks that have a gradient in a step, and is not called where that is one task. A subclass adds
    its settings as keyword-only arguments. Any other method can be a plain function of the matrix.

    Attributes:
        remembers_columns: Whether it keeps a number for each parameter. It is then refused `gradients.wrt=features`,
            and starts afresh when layers are frozen or unfrozen.

    Example:
        ```python
        @GRADIENTS.register("rare_first")
        class RareFirst(GradientMethod):
            def combine(self, matrix, tasks, losses):
                steps = self.memory("steps", [max(tasks) + 1], like=matrix)
                steps[tasks] += 1
                return (steps.max() / steps[tasks]) @ matrix
        ```
    """

    remembers_columns: bool = False

    def __init__(self) -> None:
        self._memories: dict[str, Tensor] = {}
        self._columns = 0

    def __call__(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        if self.remembers_columns and matrix.shape[1] != self._columns:
            self._memories, self._columns = {}, matrix.shape[1]
        return self.combine(matrix, tasks, losses)

    @abstractmethod
    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        """Maps the gradients `[n, parameters]` of n tasks' weighted `losses` to `[parameters]`. It changes neither."""

    def memory(self, name: str, shape: list[int], like: Tensor, start: float = 0.0) -> Tensor:
        """Returns a tensor to change in place, which lasts from step to step and is checkpointed.

        It has at least this shape, with `start` in what is new, and the type and device of `like`.
        """
        kept = self._memories.get(name, like.new_empty([0] * len(shape))).to(like)
        if (needed := list(map(max, shape, kept.shape))) != list(kept.shape):
            earlier, kept = kept, like.new_full(needed, start)
            kept[tuple(map(slice, earlier.shape))] = earlier
        self._memories[name] = kept
        return kept


class GradientMethods(Registry[Aggregator | GradientMethod | None]):
    """Refuses to build a method for columns that it cannot work on."""

    def build(self, settings: Mapping[str, Any], *args: Any) -> Aggregator | GradientMethod | None:
        method = super().build(settings, *args)
        if settings.get("wrt") == "features" and isinstance(method, GradientMethod) and method.remembers_columns:
            raise PolytaskError(
                f"gradients={settings['name']} remembers each parameter's gradient from step to step, and with "
                "gradients.wrt=features every step has those of other rows. Use gradients.wrt=parameters."
            )
        return method


GRADIENTS = GradientMethods("gradients", "polytask.objectives.gradients")
"""The options of `gradients=`: a `GradientMethod`, or a function that returns a map from a Jacobian to a gradient."""


def from_torchjd(name: str, extra: str = "gradients", **settings: Any) -> Any:
    """Builds one of TorchJD's aggregators or weightings. It is imported only now, since predicting needs none."""
    try:
        return getattr(importlib.import_module("torchjd.aggregation"), name)(**settings)
    except (ImportError, AttributeError) as error:
        raise PolytaskError(
            f'{name} needs the {extra} extra ({first_line(error)}). In a checkout: pip install ".[{extra}]"'
        ) from None
