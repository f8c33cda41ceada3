"""Spares a training step the cost of the hooks that a callback does not use."""

from typing import Any

from lightning.pytorch import Callback


class LeanCallback(Callback):
    """Sets a step's hooks to None, which Lightning skips. It would wrap even an empty one in its profiler."""

    on_train_batch_start: Any = None
    on_before_zero_grad: Any = None
    on_before_backward: Any = None
    on_after_backward: Any = None
    on_before_optimizer_step: Any = None
    on_train_batch_end: Any = None
