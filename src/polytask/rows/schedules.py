"""Decides which rows and tasks each training step gets. A step depends on its seed and its number alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from polytask.core.batch import Batch
from polytask.core.ranks import rank_info
from polytask.core.seeds import generator


class Schedule(Protocol):
    steps: int  # per epoch
    batch_size: int

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        """Returns the rows [B] of a step, and which tasks [T] train on them."""


# (rows, the stage's tasks [T] bool, batch size, seed)
MakeSchedule = Callable[[Batch, Tensor, int, int], Schedule]


def marked(tasks: Sequence[int], count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.bool).index_fill(0, torch.tensor(tasks), True)


def rows_of(rows: Batch, tasks: Tensor) -> Tensor:
    """Finds the rows with a label for any of the marked tasks."""
    return (rows.observed & rows.cells_of(tasks)).any(1).nonzero().squeeze(1)


def batch_size_for(rows: int) -> int:
    """Picks a power of two from 32 to 1,024 that gives about 50 steps an epoch."""
    return min(max(1 << max(rows // 50, 1).bit_length() - 1, 32), 1024)


class AllTasks:
    """Every step trains all of the stage's tasks, on the next slice of that epoch's shuffle."""

    def __init__(self, rows: Batch, tasks: Tensor, batch_size: int, seed: int) -> None:
        self.rows = rows_of(rows, tasks)
        self.tasks = tasks
        self.batch_size = batch_size
        self.seed = seed
        self.steps = -(-len(self.rows) // batch_size)
        self._shuffled = (-1, self.rows)

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        if self._shuffled[0] != epoch:
            order = torch.randperm(len(self.rows), generator=generator(self.seed, epoch))
            self._shuffled = epoch, self.rows[order]
        return self._shuffled[1][index * self.batch_size : (index + 1) * self.batch_size], self.tasks


@dataclass(frozen=True)
class Alternation:
    """Picks a task for every step: task k with a chance proportional to rows_k ** power, or in turn if that is None."""

    power: float | None

    def __call__(self, rows: Batch, tasks: Tensor, batch_size: int, seed: int) -> "OneTask":
        return OneTask(rows, tasks, batch_size, seed, self.power)

    def picks(self, sizes: Tensor, steps: int, seed: int, epoch: int) -> list[int]:
        if self.power is None:
            return ((torch.arange(steps) + epoch * steps) % len(sizes)).tolist()
        chances = (sizes.double().log() * self.power).softmax(0)
        return chances.multinomial(steps, True, generator=generator(seed, "tasks", epoch)).tolist()


class OneTask:
    """Every step picks a task, then the next batch of that task's rows, which are reshuffled at each pass.

    An epoch has as many steps as one pass over every task takes.
    """

    def __init__(self, rows: Batch, tasks: Tensor, batch_size: int, seed: int, power: float | None) -> None:
        self.batch_size = batch_size
        self.seed = seed
        self.alternation = Alternation(power)
        self.task_count = len(tasks)
        row, target = (rows.observed & rows.cells_of(tasks)).nonzero().T
        owner = target * (len(tasks) // rows.labels.shape[1]) + rows.inputs.group[row]
        self.tasks, self.sizes = owner.unique(return_counts=True)
        self.rows = row[owner.argsort(stable=True)].split(self.sizes.tolist())
        self.batches: list[int] = (-(-self.sizes // batch_size)).tolist()  # in a pass
        self.steps = sum(self.batches)
        self._passes: dict[int, tuple[int, tuple[Tensor, ...]]] = {}
        self._epoch = -1
        self._picks: list[tuple[int, int]] = []  # this epoch's: a task, and how often it was picked before
        self._picked = [0] * len(self.tasks)

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        self._draw_up_to(epoch)
        pick, earlier = self._picks[index]
        number, batch = divmod(earlier, self.batches[pick])
        if self._passes.get(pick, (-1,))[0] != number:
            order = torch.randperm(len(self.rows[pick]), generator=generator(self.seed, "pass", pick, number))
            self._passes[pick] = number, self.rows[pick][order].tensor_split(self.batches[pick])
        return self._passes[pick][1][batch], torch.arange(self.task_count) == self.tasks[pick]

    def _draw_up_to(self, epoch: int) -> None:
        """Draws the picks of all epochs up to this one, which decide where a task stands in its pass."""
        if epoch < self._epoch:
            self._epoch, self._picked = -1, [0] * len(self.tasks)
        while self._epoch < epoch:
            self._epoch += 1
            self._picks = []
            for pick in self.alternation.picks(self.sizes, self.steps, self.seed, self._epoch):
                self._picks.append((pick, self._picked[pick]))
                self._picked[pick] += 1


class Episodes:
    """Every step draws `count` tasks, and `parts` times `shots` rows of each. No row is in two parts.

    `rows_by_task` lists each task's rows; those of a small task repeat within a part.
    """

    def __init__(
        self,
        rows_by_task: Sequence[Tensor],
        count: int,
        parts: int,
        shots: int,
        steps: int,
        rows: Batch,
        tasks: Tensor,
        batch_size: int,
        seed: int,
    ) -> None:
        self.rows_by_task = rows_by_task
        self.parts = parts
        self.shots = shots
        self.steps = steps
        self.tasks = tasks
        self.seed = seed
        self.count = -(-count // rank_info().ranks) * rank_info().ranks  # a rank takes whole tasks
        self.batch_size = self.count * parts * shots

    def step(self, epoch: int, index: int) -> tuple[Tensor, Tensor]:
        random, picks = generator(self.seed, epoch, index), []
        for task in torch.randint(len(self.rows_by_task), (self.count,), generator=random).tolist():
            shuffled = self.rows_by_task[task][torch.randperm(len(self.rows_by_task[task]), generator=random)]
            picks += [part[torch.arange(self.shots) % len(part)] for part in shuffled.tensor_split(self.parts)]
        return torch.cat(picks), self.tasks
