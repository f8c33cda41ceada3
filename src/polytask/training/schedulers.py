"""Learning-rate schedules (`scheduler=`). Each multiplies `optimizer.lr` by a factor."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from lightning.pytorch.utilities.types import LRSchedulerConfigType
from pydantic import Field
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from polytask.core.errors import PolytaskError
from polytask.core.registry import Registry
from polytask.core.settings import Count, Rate, Strength
from polytask.training.targets import TARGET, build_target, checked_component

StepCount = Callable[[], int]  # the optimiser steps that training may take; raises if there is no limit
Warmup = Strength  # a number of steps or, below 1, a share of all steps

# `scheduler(optimizer, step count, *, settings)`, stepped after every optimiser step
SCHEDULERS: Registry[LRScheduler | None] = Registry("scheduler", __name__)


class Constant(LRScheduler):
    """A linear warm-up, and then `factor`. The rate follows from the step's number, and so resumes exactly."""

    saved: tuple[str, ...] = ("last_epoch", "base_lrs")  # not the length, which a higher epoch limit changes

    def __init__(self, optimizer: Optimizer, step_count: StepCount, warmup: float) -> None:
        self.warmup = round(warmup * step_count()) if 0 < warmup < 1 else round(warmup)
        super().__init__(optimizer)

    def factor(self, step: int) -> float:
        return min((step + 1) / self.warmup, 1) if self.warmup else 1

    def get_lr(self) -> list[Any]:
        factor = self.factor(self.last_epoch)  # PyTorch's name for the steps taken
        return [rate * factor for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.saved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for key in self.saved:
            setattr(self, key, state_dict[key])
        self.apply()

    def apply(self) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


class Cosine(Constant):
    def __init__(self, optimizer: Optimizer, step_count: StepCount, warmup: float, final: float) -> None:
        self.steps, self.final = step_count(), final
        super().__init__(optimizer, step_count, warmup)

    def factor(self, step: int) -> float:
        if step < self.warmup:
            return super().factor(step)
        return _half_cosine(1, self.final, step - self.warmup, self.steps - self.warmup)


class OneCycle(Cosine):
    START = 1 / 25

    def factor(self, step: int) -> float:
        peak = max(self.warmup - 1, 0)
        if step < peak:
            return _half_cosine(self.START, 1, step, peak)
        return _half_cosine(1, self.final, step - peak, self.steps - 1 - peak)


class Plateau(Constant):
    saved = (*Constant.saved, "best", "waited", "cuts")

    def __init__(self, optimizer: Optimizer, step_count: StepCount, warmup: float, cut: float, patience: int) -> None:
        self.cut, self.patience = cut, patience
        self.best, self.waited, self.cuts = -math.inf, 0, 0
        super().__init__(optimizer, step_count, warmup)

    def factor(self, step: int) -> float:
        return super().factor(step) * self.cut**self.cuts

    def observe(self, value: float) -> None:
        """Take note of a validation, where more is better. Those during the warm-up are not held against the rate."""
        if value > self.best:
            self.best, self.waited = value, 0
        elif self.last_epoch >= self.warmup:
            self.waited += 1
        if self.waited >= self.patience:
            self.waited, self.cuts = 0, self.cuts + 1
            self.apply()


def _half_cosine(start: float, end: float, step: int, steps: int) -> float:
    progress = min(step / max(steps, 1), 1)
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


@SCHEDULERS.register("none")
def constant(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0) -> LRScheduler | None:
    """The same rate at every step after the warm-up."""
    return Constant(optimizer, step_count, warmup) if warmup else None


@SCHEDULERS.register("cosine")
def cosine(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0, final: Rate = 0.0) -> LRScheduler:
    """Loshchilov and Hutter 2017, without restarts: half a cosine from 1 to `final`, which the epoch limit reaches."""
    return Cosine(optimizer, step_count, warmup, final)


@SCHEDULERS.register("one_cycle")
def one_cycle(optimizer: Optimizer, step_count: StepCount, *, warmup: Warmup = 0.3) -> LRScheduler:
    """Smith and Topin 2019: up from 1/25 over the warm-up, then down to nearly 0. Momentum stays as it is."""
    return OneCycle(optimizer, step_count, warmup, OneCycle.START / 1e4)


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
    return Plateau(optimizer, step_count, warmup, factor, patience)


def checked_scheduler(settings: Mapping[str, Any]) -> dict[str, Any]:
    if TARGET in settings and settings.get("interval", "epoch") not in ("epoch", "step"):
        raise PolytaskError(f"scheduler.interval={settings['interval']} is not valid: give epoch or step.")
    return checked_component(SCHEDULERS, settings)


def scheduler_config(
    settings: Mapping[str, Any], optimizer: Optimizer, step_count: StepCount
) -> LRSchedulerConfigType | None:
    """The scheduler as Lightning takes it. A `_target_` is stepped after each epoch, unless `interval` is `step`."""
    if TARGET not in settings:
        built = SCHEDULERS.build(settings, optimizer, step_count)
        return {"scheduler": built, "interval": "step"} if built else None
    arguments = {key: value for key, value in settings.items() if key != "interval"}
    scheduler = build_target("scheduler", arguments, LRScheduler, optimizer)
    if isinstance(scheduler, ReduceLROnPlateau):  # Lightning asks for a monitor, although `after_validation` steps it
        return {"scheduler": scheduler, "monitor": "train/loss", "strict": False}
    return {"scheduler": scheduler, "interval": settings.get("interval", "epoch")}


def needs_validation(scheduler: Any) -> bool:
    return isinstance(scheduler, Plateau | ReduceLROnPlateau)


def after_validation(scheduler: Any, monitored: float, loss: float) -> None:
    """Lightning would step a plateau schedule after the epoch's checkpoint, and a resumed run would miss that step.

    More of `monitored` is better. It is minus infinity where it is undefined, and the loss then decides.
    """
    if isinstance(scheduler, Plateau):
        scheduler.observe(monitored if math.isfinite(monitored) else -loss)
    elif isinstance(scheduler, ReduceLROnPlateau):
        scheduler.step(monitored if scheduler.mode == "max" else loss)
