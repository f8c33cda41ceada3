"""Draws batches from a user's loaders. Order and augmentation follow from the seed, and each rank takes its share."""

import copy
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from polytask.core.errors import PolytaskError
from polytask.core.ranks import RankInfo, rank_info
from polytask.core.seeds import all_seeded, derive
from polytask.loaders.batches import Part, described, part_of, require_known
from polytask.rows.schedules import Alternation

ALONE = RankInfo()
TRAIN = "train"


def _samplers(loader: Any) -> list[Any]:
    batch_sampler = getattr(loader, "batch_sampler", None)
    return [getattr(loader, "sampler", None), batch_sampler, getattr(batch_sampler, "sampler", None)]


def _length(loader: Any, title: str, most: Any) -> int:
    """Counts a stream's batches, up to `most`. A stream's own length is a guess, which is good enough for training."""
    if title.startswith(TRAIN) or not isinstance(getattr(loader, "dataset", None), IterableDataset):
        with suppress(TypeError):
            return len(loader)
    with all_seeded(title):
        return sum(1 for _ in islice(loader, most if isinstance(most, int) else None))


class Feed:
    """Reads one loader, which has labels for any of the tasks in `names`, or is that of one `task`."""

    def __init__(self, loader: Any, title: str, names: Sequence[str], task: str | None, most: Any = None) -> None:
        if not hasattr(loader, "__iter__") or isinstance(loader, Iterator | torch.Tensor | str):
            raise PolytaskError(
                f"The {title} loader is {described(loader)}. Give a DataLoader, or anything else that yields its batches "
                "again at each pass."
            )
        if any(isinstance(sampler, DistributedSampler) and sampler.num_replicas > 1 for sampler in _samplers(loader)):
            raise PolytaskError(
                f"The {title} loader has a DistributedSampler. Remove it: each rank is dealt its batches."
            )
        self.loader, self.names, self.task = loader, names, task
        self.only: Collection[str] = [task] if task else names
        self.length = _length(loader, title, most)
        if not self.length:
            raise PolytaskError(
                f"The {title} loader has no batch. Give it rows, or with drop_last a smaller batch_size."
            )
        self._planned: Any = None
        if (
            isinstance(loader, DataLoader)
            and loader.batch_sampler is not None
            and not isinstance(loader.dataset, IterableDataset)
        ):
            self._planned = copy.copy(loader)  # which loads only the rows that it is told to
            vars(self._planned).update(batch_sampler=[], _iterator=None)

    def limited(self, tasks: Collection[str], batches: float | None = None) -> Self:
        """Returns it for only these tasks, and perhaps only a number or a share of its batches."""
        feed = copy.copy(self)
        feed.only = [name for name in self.only if name in tasks]
        if batches is not None:
            is_share = isinstance(batches, float) and batches <= 1
            feed.length = min(int(np.ceil(batches * self.length if is_share else batches)), self.length)
        return feed

    @property
    def rows(self) -> int:
        """Counts its rows or, where those are not known, its batches."""
        return self.length if self._planned is None else len(self.loader.dataset)

    def steps(self, here: RankInfo) -> int:
        return -(-self.length // here.ranks)

    def parts(self, seed: int, here: RankInfo = ALONE, epoch: int = 0) -> Iterator[Part | None]:
        """Yields this rank's batches of one pass. Where they do not divide evenly, the last may be None."""
        own = range(here.rank, self.length, here.ranks)
        with all_seeded(seed):
            for holder in (self.loader, *_samplers(self.loader)):
                if isinstance(getattr(holder, "generator", None), torch.Generator):
                    holder.generator.manual_seed(seed)
                if hasattr(holder, "set_epoch"):
                    holder.set_epoch(epoch)
            if self._planned is not None:
                self._planned.batch_sampler[:] = islice(self.loader.batch_sampler, own.start, own.stop, own.step)
            batches = iter(self.loader if self._planned is None else self._planned)
        for index in range(self.length) if self._planned is None else own:
            with all_seeded(seed, index):
                batch = next(batches, None)
            if index in own:
                yield None if batch is None else self._part(batch)
        yield from [None] * (self.steps(here) - len(own))

    def _part(self, batch: Any) -> Part:
        part = part_of(batch, self.names, self.task)
        require_known(part, self.names)
        return replace(part, only=self.only)


def for_tasks(feeds: Sequence[Feed], tasks: Collection[str], batches: float | None = None) -> list[Feed]:
    return [own for feed in feeds if (own := feed.limited(tasks, batches)).only and own.length]


class HeldOutLoader:
    """Yields this rank's share of each loader's batches, once. No loader starts again, and no row is repeated."""

    def __init__(self, feeds: Sequence[Feed], here: RankInfo = ALONE) -> None:
        self.feeds, self.here = feeds, here

    def __len__(self) -> int:
        return sum(feed.steps(self.here) for feed in self.feeds)

    def __iter__(self) -> Iterator[list[Part]]:
        return ([part] if part else [] for feed in self.feeds for part in feed.parts(0, self.here))


class FeedSampler:
    """Makes the training steps: a batch of each loader or, with an `alternation`, of one task's.

    An epoch is as long as the longest loader, or as all of them together. One that runs out starts again, reshuffled.
    """

    def __init__(self, feeds: Sequence[Feed], alternation: Alternation | None, seed: int) -> None:
        self.feeds, self.alternation, self.seed, self.here = feeds, alternation, seed, rank_info()
        self.steps = (sum if alternation else max)(feed.steps(self.here) for feed in feeds)
        self._epoch, self._next = -1, 0

    def assign(self, device: torch.device, rank: int, ranks: int) -> None:
        """Does nothing, since Lightning moves the batches."""

    def __call__(self, epoch: int, index: int) -> list[Part]:
        """To resume within an epoch, it loads the earlier batches again, since workers draw as they go."""
        if epoch != self._epoch or index < self._next:
            self._epoch, self._next, self._steps = epoch, 0, self._steps_of(epoch)
        parts, self._next = next(islice(self._steps, index - self._next, None)), index + 1
        return parts

    def _steps_of(self, epoch: int) -> Iterator[list[Part]]:
        def endless(number: int) -> Iterator[Part | None]:
            feed = self.feeds[number]
            before = epoch * -(-self.steps // feed.steps(self.here))  # its own passes in earlier epochs
            for turn in count():
                yield from feed.parts(derive(self.seed, epoch, number, turn), self.here, before + turn)

        streams = list(map(endless, range(len(self.feeds))))
        if not self.alternation:
            return (list(filter(None, parts)) for parts in zip(*streams, strict=True))
        choices = [(stream, feed, name) for stream, feed in zip(streams, self.feeds, strict=True) for name in feed.only]
        sizes = torch.tensor([feed.rows for _, feed, _ in choices])
        picked = (choices[pick] for pick in self.alternation.picks(sizes, self.steps, self.seed, epoch))
        return ([replace(part, only=[name])] if (part := next(stream)) else [] for stream, _, name in picked)
