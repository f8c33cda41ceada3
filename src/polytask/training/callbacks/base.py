"""Spares training the cost of hooks that a callback does not use, and of files that are written too often."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer

WRITE_EVERY = 5  # seconds


class LeanCallback(Callback):
    """Sets a step's hooks to None, which Lightning skips. It would wrap even an empty one in its profiler."""

    on_train_batch_start: Any = None
    on_before_zero_grad: Any = None
    on_before_backward: Any = None
    on_after_backward: Any = None
    on_before_optimizer_step: Any = None
    on_train_batch_end: Any = None


def is_due(trainer: Trainer, written_at: float) -> bool:
    """Says whether to write a file after this epoch. Writing after each would take much of a small table's time."""
    epochs, steps = trainer.current_epoch + 1, trainer.global_step
    is_last = trainer.should_stop or 0 <= (trainer.max_epochs or -1) <= epochs or 0 <= trainer.max_steps <= steps
    return epochs == 1 or is_last or time.monotonic() - written_at > WRITE_EVERY
