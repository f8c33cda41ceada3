"""Builds the user's callbacks: `_target_` entries under `callbacks`, and objects passed to `polytask.fit`."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, Timer

from polytask.core.errors import PolytaskError
from polytask.training.stage import Stage
from polytask.training.targets import build_target


class CallbackObjects:
    """Hands the same objects to every stage of a run, each time with the state that they were given in.

    Otherwise early stopping would hold one stage's best score against the next.
    """

    def __init__(self, callbacks: Sequence[Any] = ()) -> None:
        if wrong := [callback for callback in callbacks if not isinstance(callback, Callback)]:
            found = f"the class {wrong[0].__name__}" if isinstance(wrong[0], type) else f"a {type(wrong[0]).__name__}"
            raise PolytaskError(
                f"callbacks holds {found}. Give objects of lightning.Callback, such as [EarlyStopping(...)], "
                'or a dict of entries: {"stop": {"_target_": "lightning.pytorch.callbacks.EarlyStopping", ...}}.'
            )
        self._callbacks = list(callbacks)
        self._states = [copy.deepcopy(callback.state_dict()) for callback in callbacks]
        self._used = False

    def __len__(self) -> int:
        return len(self._callbacks)

    def for_next_stage(self) -> list[Callback]:
        for callback, state in zip(self._callbacks, self._states, strict=True):
            if state and self._used:
                callback.load_state_dict(copy.deepcopy(state))
        self._used = True
        return list(self._callbacks)


def callbacks_for(stage: Stage, entries: Mapping[str, Any], objects: CallbackObjects) -> list[Callback]:
    """Returns a stage's callbacks. One of a fixed length, such as a refit, gets none that waits for a validation."""
    callbacks = [build_target(f"callbacks.{name}", entry, Callback) for name, entry in entries.items()]
    callbacks += objects.for_next_stage()
    return [callback for callback in callbacks if stage.epochs is None or not _monitors_validation(callback)]


def _monitors_validation(callback: Callback) -> bool:
    return isinstance(callback, EarlyStopping | ModelCheckpoint) and str(callback.monitor).startswith("val/")


def stopped_early(trainer: Trainer) -> bool:
    """Says whether a callback has ended the stage for good. `trainer.max_time` only cuts it short."""
    timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]  # type: ignore[attr-defined]
    remaining = [timer.time_remaining() for timer in timers]
    return trainer.should_stop and not any(seconds is not None and seconds <= 0 for seconds in remaining)
