"""Hands encoded rows to Lightning, as training steps or as a whole split."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Trainer

from polytask.rows.dataset import Split
from polytask.training.batching.sampler import Step


class StepLoader:
    """Yields an epoch's batches. A `DataLoader` would add nothing, since the sampler hands out whole batches.

    A batch follows from the epoch and the step's number, and so the loader has no state to save: it asks the Trainer
    where training stands. That also holds for a Trainer that has resumed within an epoch.
    """

    def __init__(self, sampler: Any, entire_space: bool = False) -> None:
        self.sampler, self.entire_space = sampler, entire_space
        self._trainer: Trainer | None = None

    def follow(self, trainer: Trainer) -> None:
        """Makes it yield this Trainer's epoch, on its device, and only this rank's share of each batch."""
        if trainer is not self._trainer:
            self._trainer = trainer
            self.sampler.assign(trainer.lightning_module.device, trainer.global_rank, trainer.world_size)

    def state_dict(self) -> dict[str, int]:
        """Returns nothing, but by this method and the next Lightning knows a loader that can resume."""
        return {}

    def load_state_dict(self, state: dict[str, int]) -> None:
        pass

    def __len__(self) -> int:
        return self.sampler.steps

    def __iter__(self) -> Iterator[Step]:
        """Reads the Trainer's counters at the first batch, as Lightning restores them after making the iterator."""
        epoch, first = 0, 0
        if self._trainer:
            epoch = self._trainer.current_epoch
            first = (self._trainer.fit_loop.batch_idx + 1) % len(self)
        for index in range(first, len(self)):
            yield self.sampler(epoch, index)


@dataclass(frozen=True)
class WholeSplit:
    split: Split

    def to(self, device: torch.device) -> "WholeSplit":
        """Keeps Lightning from moving the rows, which go to the device piece by piece as they are predicted."""
        return self


class SplitLoader:
    """Yields the validation or test rows as one batch, since metrics such as AUC need all rows at once."""

    def __init__(self, split: Split, even_if_empty: bool = False) -> None:
        self.batches = [WholeSplit(split)] if len(split) or even_if_empty else []

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[WholeSplit]:
        return iter(self.batches)
