"""Makes each step's batch from shards on disk. An epoch takes them in a random order, and shuffles within each."""

from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate

import torch

from polytask.core.batch import Batch
from polytask.core.seeds import derive, generator
from polytask.rows.shards import Shards
from polytask.training.batching.sampler import Sampler, Step


class ShardSampler:
    """Has a `Sampler` for each window of shards, and reads the next window while one trains.

    `select` picks a stage's rows. Where it keeps one row in n, a window is n shards, so batches stay full.
    """

    def __init__(
        self,
        shards: Shards,
        stage_rows: int,
        select: Callable[[Batch], Batch],
        sampler_for: Callable[[Batch, int], Sampler],
        seed: int,
    ) -> None:
        self.shards = shards
        self.select = select
        self.sampler_for = sampler_for
        self.seed = seed
        count = len(shards.sizes)
        per_window = max(sum(shards.sizes) // max(stage_rows, 1), 1)
        self.windows = [range(first, min(first + per_window, count)) for first in range(0, count, per_window)]
        self._steps = []
        for window in range(len(self.windows)):
            counted = self._sampler(window, with_inputs=False)
            self._steps.append(counted.steps)
        self.steps, self.batch_size = sum(self._steps), counted.batch_size
        self._assignment = (torch.device("cpu"), 0, 1)
        self._reader = ThreadPoolExecutor(1)
        self._samplers: dict[int, Future[Sampler]] = {}
        self._epoch, self._at = -1, -1

    def assign(self, device: torch.device, rank: int, ranks: int) -> None:
        self._assignment = device, rank, ranks

    def __call__(self, epoch: int, index: int) -> Step:
        if epoch != self._epoch:
            order = torch.randperm(len(self.windows), generator=generator(self.seed, "windows", epoch)).tolist()
            self._order = [window for window in order if self._steps[window]]
            self._starts = list(accumulate((self._steps[window] for window in self._order), initial=0))
            self._epoch, self._at = epoch, -1
        at = bisect_right(self._starts, index) - 1
        if at != self._at:
            wanted = self._order[at : at + 2]
            self._samplers = {
                window: self._samplers.get(window) or self._reader.submit(self._sampler, window) for window in wanted
            }
            self._at, self._current = at, self._samplers[wanted[0]].result()
            self._current.assign(*self._assignment)
        return self._current(epoch, index - self._starts[at])

    def _sampler(self, window: int, with_inputs: bool = True) -> Sampler:
        parts = [self.select(self.shards.read(shard, with_inputs)) for shard in self.windows[window]]
        rows = Batch.concatenate(parts) if len(parts) > 1 else parts[0]
        return self.sampler_for(rows, derive(self.seed, "window", window))
