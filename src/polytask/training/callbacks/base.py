"""A callback that costs a training step nothing in the hooks that it does not use."""

from typing import Any

from lightning.pytorch import Callback


class LeanCallback(Callback):
    """Lightning wraps each call of a hook in its profiler, even of an empty one. It skips a hook that is None."""

    on_train_batch_start: Any = None
    on_before_zero_grad: Any = None
    on_before_backward: Any = None
    on_after_backward: Any = None
    on_before_optimizer_step: Any = None
    on_train_batch_end: Any = None
