"""Defines what a loss weighting is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from polytask.core.registry import Registry
from polytask.tasks.base import Task


@dataclass(frozen=True)
class TaskLosses:
    """Holds one step's losses, over the rows of all ranks.

    Attributes:
        values: `[T]`, each task's mean over its observed rows, 0 where it has none.
        present: `[T]`, whether it has any.
        norms: Gives `[T]` lengths of their gradients on the last shared layer, at a backward pass per task.

    Example:
        ```python
        terms = losses.values.sqrt() * losses.present
        ```
    """

    values: Tensor
    present: Tensor
    norms: Callable[[], Tensor] | None = None


class Weighting(nn.Module):
    """Maps `TaskLosses` to a term per task, `[T]`, whose sum is minimised.

    An absent task's term must be 0. Parameters have the tasks as their first axis, and train without weight decay.
    Parameters and buffers are checkpointed. Change a buffer in place, or a compiled step on a GPU is recorded anew.
    To log the weights, it is also called in evaluation mode, where it must change nothing. A subclass adds its settings
    as keyword-only arguments.

    Args:
        tasks: The T tasks.

    Example:
        ```python
        @WEIGHTINGS.register("log")
        class LogLosses(Weighting):
            def forward(self, losses):
                return (losses.values + 1e-8).log() * losses.present
        ```
    """

    needs_sharing: ClassVar[bool] = False
    compares_tasks: ClassVar[bool] = False  # within a step, so that a task that is alone in one has the weight 1

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__()

    def draw(self, device: torch.device) -> None:
        """Draws the coming step's random numbers, if any are needed. Every rank draws the same here."""

    def end_step(self, before: TaskLosses, after: TaskLosses) -> None:
        """Takes note of one batch's losses before and after the optimiser's step. Defining it costs a forward pass."""

    def end_epoch(self, losses: TaskLosses) -> None:
        """Takes note of each task's mean loss over the epoch."""


WEIGHTINGS: Registry[Weighting] = Registry("weighting", "polytask.objectives.weightings")
"""The options of `weighting=`."""
