"""Makes each step's batch. Every rank derives the same one and takes its share, so N ranks equal one."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from polytask.core.batch import PADDING, UNKNOWN, Batch
from polytask.core.seeds import generator
from polytask.rows.schedules import Schedule
from polytask.schema import Schema

BLOCK_CELLS = 1_000_000  # input cells that are gathered at once; a step then takes a slice


@dataclass(frozen=True)
class Step:
    """Holds a training batch, with what its loss must know of the other ranks' shares."""

    batch: Any  # this rank's rows: a `Batch`, or the inputs and the labels from each of a user's loaders
    counts: Tensor  # [T] observed rows over all ranks, on the device
    active: Tensor  # [T] bool, on the host: the tasks that have any
    rows: int  # over all ranks

    @property
    def tasks(self) -> list[int]:
        return self.active.nonzero().flatten().tolist()

    def to(self, device: torch.device) -> "Step":
        """Keeps Lightning from moving every field. The sampler has put each where it belongs."""
        return self


class Sampler:
    """Makes steps from rows in memory: `sampler(epoch, index)` returns one."""

    def __init__(self, schema: Schema, rows: Batch, schedule: Schedule, unknown_rate: float, seed: int) -> None:
        self.schema = schema
        self.schedule = schedule
        self.unknown_rate = unknown_rate
        self.seed = seed
        self.rows = self._host = rows
        self.steps, self.batch_size = schedule.steps, schedule.batch_size
        self.device, self.rank, self.ranks = rows.labels.device, 0, 1
        columns = [part for part in (*tree_leaves(rows.inputs), rows.labels) if part.ndim > 1]
        cells_per_row = sum(math.prod(part.shape[1:]) for part in columns)
        self._block_steps = max(BLOCK_CELLS // (schedule.batch_size * cells_per_row), 1)
        self._block: tuple[int, int] | None = None
        self._ready: list[Step] = []

    def assign(self, device: torch.device, rank: int, ranks: int) -> None:
        """Makes it serve this rank. The rows move to the device for good, if they leave it half of its free memory."""
        self.device, self.rank, self.ranks = device, rank, ranks
        size = sum(part.nbytes for part in (*tree_leaves(self._host.inputs), self._host.labels, self._host.weights))
        if device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 2:
            self.rows = self._host.to(device)

    def __call__(self, epoch: int, index: int) -> Step:
        offset = index % self._block_steps
        if self._block != (epoch, index - offset):
            self._block = epoch, index - offset
            self._ready = self._gather(*self._block)
        return self._ready[offset]

    def _gather(self, epoch: int, first: int) -> list[Step]:
        """Makes a block of steps. Their masks are worked out on the host, so that no step waits for the device."""
        steps = range(first, min(first + self._block_steps, self.steps))
        picks, tasks = zip(*(self.schedule.step(epoch, index) for index in steps), strict=True)
        chosen, device = torch.cat(picks), self.device
        sizes = [len(pick) for pick in picks]
        block = on_host = self._host.take(chosen)
        if device.type != "cpu":
            resident = not self.rows.labels.is_cpu
            block = self.rows.take(chosen.to(device, non_blocking=True)) if resident else on_host.to(device)

        # Each (step, group) has a cell per target, for which tasks train and how many rows they have.
        groups, targets = self.schema.group_count, len(self.schema.targets)
        step_of_row = torch.arange(len(steps)).repeat_interleave(torch.tensor(sizes))
        cell = step_of_row * groups + on_host.inputs.group
        trains = torch.stack(tasks).view(-1, targets, groups).transpose(1, 2).flatten(0, 1)
        observed = on_host.observed if trains.all() else on_host.observed & trains[cell]
        counts = torch.zeros(trains.shape).scatter_add_(0, cell[:, None].expand(-1, targets), observed.float())
        counts = counts.view(-1, groups, targets).transpose(1, 2).flatten(1)

        block = replace(block, observed=observed.to(device, non_blocking=True))
        random = generator(self.seed, "unknown", epoch, first)
        for slots in (block.inputs.categorical, block.inputs.lists):
            self._forget(slots, random)
        batches = (block.take(slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes), strict=True))
        parts = zip(batches, counts.to(device, non_blocking=True), counts > 0, sizes, strict=True)
        return [Step(self._share(batch), rows, active, size) for batch, rows, active, size in parts]

    def _forget(self, slots: Tensor, random: torch.Generator) -> None:
        """Shows a few categories as unknown, so that the slot for unseen ones is trained."""
        if amount := math.ceil(slots.numel() * self.unknown_rate):
            picked = torch.randint(slots.numel(), (amount,), generator=random).to(slots.device, non_blocking=True)
            cells = slots.view(-1)
            cells[picked] = cells[picked].clamp(PADDING, UNKNOWN)

    def _share(self, batch: Batch) -> Batch:
        """Returns this rank's rows, filled up with masked ones where they do not divide evenly."""
        if self.ranks == 1:
            return batch
        size = -(-len(batch) // self.ranks)
        rows = torch.arange(self.rank * size, (self.rank + 1) * size, device=batch.labels.device)
        share = batch.take(rows % len(batch))
        return replace(share, observed=share.observed & (rows < len(batch)).unsqueeze(1))
