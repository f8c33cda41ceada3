"""Which rows and tasks each training step gets. A step depends on its seed and its number alone."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.seeds import generator


class Schedule(Protocol):
    steps: int  # per epoch
    batch_size: int

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        """The rows [B] of a step, and which tasks [T] train on them."""


# (rows, the stage's tasks [T] bool, batch size, seed)
MakeSchedule = Callable[[Batch, Tensor, int, int], Schedule]


def rows_of(rows: Batch, tasks: Tensor) -> Tensor:
    """The rows with a label for any of the marked tasks."""
    return (rows.observed & rows.cells_of(tasks)).any(1).nonzero().squeeze(1)


def batch_size_for(rows: int) -> int:
    """About 50 steps an epoch, as a power of two from 32 to 1,024."""
    return min(max(1 << max(rows // 50, 1).bit_length() - 1, 32), 1024)


class AllTasks:
    """Every step trains all of the stage's tasks, on the next slice of that epoch's shuffle."""

    def __init__(self, rows: Batch, tasks: Tensor, batch_size: int, seed: int) -> None:
        self.rows, self.tasks, self.batch_size, self.seed = rows_of(rows, tasks), tasks, batch_size, seed
        self.steps = -(-len(self.rows) // batch_size)
        self._shuffled = (-1, self.rows)

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        if self._shuffled[0] != epoch:
            self._shuffled = (
                epoch,
                self.rows[torch.randperm(len(self.rows), generator=generator(self.seed, epoch))],
            )
        return self._shuffled[1][index * self.batch_size : (index + 1) * self.batch_size], self.tasks
