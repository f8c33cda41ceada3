"""Each step's batch. Every rank derives the same one and takes its share, so N ranks equal one."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from polytask.core.batch import PADDING, UNKNOWN, Batch
from polytask.core.schema import Schema
from polytask.core.seeds import derive
from polytask.data.schedules import Schedule


@dataclass(frozen=True)
class Step:
    batch: Batch  # this rank's rows
    counts: Tensor  # [T] observed rows over all ranks, on the device
    active: Tensor  # [T] bool, on the host: the tasks that have any
    rows: int  # over all ranks


class Feed:
    def __init__(self, schema: Schema, rows: Batch, schedule: Schedule, unknown_rate: float, seed: int) -> None:
        self.groups, self.schedule, self.unknown_rate, self.seed = (
            schema.group_count,
            schedule,
            unknown_rate,
            seed,
        )
        self.rows = self._host = rows
        self.rank, self.ranks = 0, 1
        self._random = torch.Generator()

    def place(self, device: torch.device, rank: int, ranks: int) -> None:
        self.rows, self.rank, self.ranks = self._host.to(device), rank, ranks

    def __call__(self, epoch: int, index: int) -> Step:
        chosen, tasks = self.schedule.step(epoch, index)
        device = self.rows.labels.device
        batch = on_host = self._host.take(chosen)
        observed = on_host.observed if tasks.all() else on_host.observed & on_host.cells_of(tasks)
        counts = on_host.per_task(observed.T.float(), self.groups)
        if device != on_host.labels.device:
            batch = self.rows.take(chosen.to(device, non_blocking=True))
        batch = replace(batch, observed=observed.to(device, non_blocking=True))
        if self.unknown_rate:
            self._random.manual_seed(derive(self.seed, "unknown", epoch, index))
            self._forget(batch.inputs.categorical)
            self._forget(batch.inputs.lists)
        return Step(self._share(batch), counts.to(device, non_blocking=True), counts > 0, len(batch))

    def _forget(self, slots: Tensor) -> None:
        """Show a few categories as unknown, so that the slot for unseen ones is trained."""
        if cells := slots.numel():
            amount = int(cells * self.unknown_rate + torch.rand((), generator=self._random))
            picked = torch.randint(cells, (amount,), generator=self._random).to(slots.device, non_blocking=True)
            slots.put_(picked, slots.take(picked).clamp(PADDING, UNKNOWN))

    def _share(self, batch: Batch) -> Batch:
        """This rank's rows. Where they do not divide evenly, masked rows fill up."""
        if self.ranks == 1:
            return batch
        size = -(-len(batch) // self.ranks)
        rows = torch.arange(self.rank * size, (self.rank + 1) * size, device=batch.labels.device)
        share = batch.take(rows % len(batch))
        return replace(share, observed=share.observed & (rows < len(batch)).unsqueeze(1))
