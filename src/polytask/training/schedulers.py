"""Registers the learning-rate schedules (`scheduler=`). Each is a `LambdaLR`, a factor on `optimizer.lr` by step.

PyTorch's `CosineAnnealingLR`, `OneCycleLR` and `ReduceLROnPlateau` give the same rates, but store their length or
derive each rate from the one before. A run could then not be resumed with a higher epoch limit.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfigType
from pydantic import Field
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from polytask.core.errors import PolytaskError
from polytask.core.registry import Registry
from polytask.core.settings import Count, Rate, Strength
from polytask.training.targets import TARGET, build_target, checked_component, title

StepCount = Callable[[], int]  # the optimiser steps that training may take; raises if there is no limit
Warmup = Strength  # a number of steps or, below 1, a share of all steps
CYCLE_START, CYCLE_END = 1 / 25, 1 / 25 / 1e4

# `scheduler(optimizer, step count, *, settings)`, stepped after every optimiser step
SCHEDULERS: Registry[LRScheduler | None] = Registry("scheduler", __name__)


class Schedule(LambdaLR):
    """Resumes at the rate that its own factor gives for the stored step, even if training has become longer."""

    restored: tuple[str, ...] = ("last_epoch", "base_lrs")  # `last_epoch` is PyTorch's name for the steps taken

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({key: state_dict[key] for key in self.restored})
        self.apply()

    def apply(self) -> None:
        for param_group, rate, factor in zip(self.optimizer.param_groups, self.base_lrs, self.lr_lambdas, strict=True):
            param_group["lr"] = rate * factor(self.last_epoch)


class Plateau(Schedule):
    restored = (*Schedule.restored, "best", "waited", "cuts")

    def __init__(self, optimizer: Optimizer, warmup: int, cut: float, patience: int) -> None:
        self.warmup, self.patience = warmup, patience
        self.best, self.waited, self.cuts = -math.inf, 0, 0
        super().__init__(optimizer, lambda step: _ramp(step, warmup) * cut**self.cuts)

    def observe(self, value: float) -> None:
        """Takes note of a validation, where more is better. Those during the warm-up are not held against the rate."""
        if value > self.best:
            self.best, self.waited = value, 0
        elif self.last_epoch >= self.warmup:
            self.waited += 1
        if self.waited >= self.patience:
            self.waited, self.cuts = 0, self.cuts + 1
            self.apply()


def _in_steps(warmup: float, step_count: StepCount) -> int:
    return round(warmup * step_count() if 0 < warmup < 1 else warmup)


def _ramp(step: int, steps: int) -> float:
    return min((step + 1) / max(steps, 1), 1)


def _half_cosine(start: float, end: float, step: int, steps: int) -> float:
    progress = min(step / max(steps, 1), 1)
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


@SCHEDULERS.register("none")
def constant(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0) -> LRScheduler | None:
    """Keeps the same rate at every step after the warm-up."""
    rising = _in_steps(warmup, step_count)
    return Schedule(optimizer, lambda step: _ramp(step, rising)) if warmup else None


@SCHEDULERS.register("cosine")
def cosine(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0, final: Rate = 0.0) -> LRScheduler:
    """Falls along half a cosine to `final` at the epoch limit (Loshchilov and Hutter 2017, without restarts)."""
    steps, rising = step_count(), _in_steps(warmup, step_count)

    def factor(step: int) -> float:
        return _ramp(step, rising) if step < rising else _half_cosine(1, final, step - rising, steps - rising)

    return Schedule(optimizer, factor)


@SCHEDULERS.register("one_cycle")
def one_cycle(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0.3) -> LRScheduler:
    """Rises from 1/25 over the warm-up and falls to nearly 0, at constant momentum (Smith and Topin 2019)."""
    steps, peak = step_count(), max(_in_steps(warmup, step_count) - 1, 0)

    def factor(step: int) -> float:
        if step < peak:
            return _half_cosine(CYCLE_START, 1, step, peak)
        return _half_cosine(1, CYCLE_END, step - peak, steps - 1 - peak)

    return Schedule(optimizer, factor)


@SCHEDULERS.register("plateau")
def plateau(
    optimizer: Optimizer,
    step_count: StepCount,
    *,
    warmup: Warmup = 0,
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5,
    patience: Count = 2,
) -> LRScheduler:
    """Multiplies the rate by `factor` after every `patience` validations in which the monitor has not improved."""
    return Plateau(optimizer, _in_steps(warmup, step_count), factor, patience)


def checked_scheduler(settings: Mapping[str, Any]) -> dict[str, Any]:
    if TARGET in settings and settings.get("interval", "epoch") not in ("epoch", "step"):
        raise PolytaskError(f"scheduler.interval={settings['interval']} is not valid: give epoch or step.")
    return checked_component(SCHEDULERS, settings)


def scheduler_config(
    settings: Mapping[str, Any], optimizer: Optimizer, trainer: Trainer
) -> LRSchedulerConfigType | None:
    """Returns the scheduler as Lightning takes it. A `_target_` steps by epoch, unless `interval` is `step`."""

    def step_count() -> int:
        if not 0 <= (steps := trainer.estimated_stepping_batches) < math.inf:
            raise PolytaskError(
                f"{title('scheduler', settings)} needs to know how long training takes. "
                "Set the trainer's max_epochs or, for a loader without a length, its max_steps."
            )
        return int(steps)

    if TARGET not in settings:
        built = SCHEDULERS.build(settings, optimizer, step_count)
        return {"scheduler": built, "interval": "step"} if built else None
    arguments = {key: value for key, value in settings.items() if key != "interval"}
    scheduler = build_target("scheduler", arguments, LRScheduler, optimizer)
    if isinstance(scheduler, ReduceLROnPlateau):  # Lightning asks for a monitor, although `after_validation` steps it
        return {"scheduler": scheduler, "monitor": "train/loss", "strict": False}
    return {"scheduler": scheduler, "interval": settings.get("interval", "epoch")}


def refuse_plateau(settings: Mapping[str, Any], trainer: Trainer) -> None:
    """Refuses a schedule that waits for validations, for a Trainer that makes none."""
    if any(isinstance(config.scheduler, Plateau | ReduceLROnPlateau) for config in trainer.lr_scheduler_configs):
        raise PolytaskError(
            f"{title('scheduler', settings)} follows the validation score, and nothing is validated. "
            "Give validation rows, or use scheduler=cosine."
        )


def current_factor(optimizer: Optimizer) -> float:
    """Returns the share of its first rate that any scheduler has left the optimiser."""
    first = optimizer.param_groups[0]
    return first["lr"] / first["initial_lr"] if first.get("initial_lr") else 1.0


def after_validation(scheduler: Any, monitored: float, loss: float) -> None:
    """Steps a plateau schedule. Lightning would do so after the checkpoint, and a resumed run would miss that step.

    More of `monitored` is better. It is minus infinity where it is undefined, and the loss then decides.
    """
    if isinstance(scheduler, Plateau):
        scheduler.observe(monitored if math.isfinite(monitored) else -loss)
    elif isinstance(scheduler, ReduceLROnPlateau):
        scheduler.step(monitored if scheduler.mode == "max" else loss)
