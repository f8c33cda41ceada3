"""Writes last.ckpt whole or not at all, and reads it without running code from it."""

import math
import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from polytask.core.files import atomic, damaged
from polytask.core.interrupts import Interrupted, Interrupts
from polytask.core.ranks import gathered
from polytask.store.files import current, stamped
from polytask.training.callbacks.base import LeanCallback, is_due
from polytask.training.callbacks.given import stopped_early
from polytask.training.reporting import report_period

LONG_EPOCH = 300  # seconds, after which an epoch is saved on its way


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        _require_intact(path)
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=False)
    except Exception as error:  # damage shows as nearly any kind, in zipfile and in the unpickler
        raise damaged(path, error) from None
    return current(path, checkpoint, "last.ckpt")


def _require_intact(path: Path) -> None:
    """Tests the checksums that torch.save writes into its zip file, and that torch.load does not look at."""
    with zipfile.ZipFile(path) as archive:
        if record := archive.testzip():
            raise ValueError(f"the checksum of its record {record} fails")


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(stamped("last.ckpt", checkpoint), file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Leaves out `hyper_parameters`, which ours never have, since Lightning would import what they name."""
        return {key: value for key, value in read_checkpoint(Path(path)).items() if "hyper_parameters" not in key}


class LastCheckpoint(LeanCallback, Checkpoint):
    """Saves after an epoch that is due, and within one on a signal. Lightning calls it after the other callbacks."""

    def __init__(self, path: Path, interrupts: Interrupts) -> None:
        self.path, self.interrupts = path, interrupts
        self._saved_at = time.monotonic()

    def on_train_start(self, *_: Any) -> None:
        self.interrupts.claim()
        self.interrupts.deferred = True

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, __: Any, index: int) -> None:
        """Saves only between optimiser steps. Ranks must agree, which is too slow to do at every step.

        It does not save just before a validation either, which Lightning would skip on resuming.
        """
        steps_between = 1 if trainer.world_size == 1 else report_period(trainer)
        period = trainer.accumulate_grad_batches * steps_between
        steps = index + 1 if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx + 1
        validates = steps % (trainer.val_check_batch or math.inf) == 0
        if (index + 1) % period == 0 and index + 1 < trainer.num_training_batches and not validates:
            self._save(trainer, time.monotonic() - self._saved_at > LONG_EPOCH)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save(trainer, is_due(trainer, self._saved_at))

    def _save(self, trainer: Trainer, due: int) -> None:
        flags = [self.interrupts.pending, due or self.interrupts.wants_checkpoint]
        number, due = gathered(torch.tensor([flags])).amax(0).tolist() if trainer.world_size > 1 else flags
        if number or due:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved_at = time.monotonic()
            self.interrupts.wants_checkpoint = False
        if number:
            raise Interrupted(number)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault("polytask", {})["stopped"] = stopped_early(trainer)

    def on_exception(self, *_: Any) -> None:
        self.interrupts.deferred = False

    def on_train_end(self, *_: Any) -> None:
        self.interrupts.deferred = False
        if self.interrupts.pending:
            raise Interrupted(self.interrupts.pending)
