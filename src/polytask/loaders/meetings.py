"""Notices a user's loader whose tasks never share a step, under a method that compares the tasks of a step."""

import torch
from torch import Tensor

from polytask.core.errors import PolytaskError
from polytask.training.settings import TrainingSettings
from polytask.training.step import Objective

JUDGED_AFTER = 200  # steps, where an epoch is longer
LEAST_SHARE = 0.2  # of a task's steps; batches that are sorted by task still meet at the seams

BATCH_OF_EACH = 'Mix the tasks within batches, or give a loader for each: {"a": one, "b": other}'


class Meetings:
    """Counts for each task the steps that had its labels, and those of them that also had another task's."""

    def __init__(self, task_count: int, setting: str, fix: str, spans_batches: bool) -> None:
        self.setting, self.fix, self.spans_batches = setting, fix, spans_batches
        self.steps = 0
        self.present, self.accompanied = torch.zeros(2, task_count)
        self._active = torch.zeros(task_count, dtype=torch.bool)  # in the batches of this step so far

    def count(self, active: Tensor, ends_step: bool) -> None:
        self._active = self._active | active
        if self.spans_batches and not ends_step:
            return
        self.steps += 1
        self.present += self._active
        self.accompanied += self._active & (self._active.sum() > 1)
        self._active = torch.zeros_like(active)
        if self.steps == JUDGED_AFTER:
            self.require_some()

    def require_some(self) -> None:
        seen = self.present > 0
        if seen.sum() > 1 and (self.accompanied < LEAST_SHARE * self.present)[seen].all():
            raise PolytaskError(
                f"{self.setting} compares the tasks of a step, and these steps have labels for one task at a time, so it "
                f"would equal the plain sum. {BATCH_OF_EACH}. {self.fix}"
            )


def meetings_for(objective: Objective, settings: TrainingSettings, task_count: int) -> Meetings | None:
    """A weighting compares the tasks of one batch, and a gradient method those of all batches of an optimiser step."""
    if objective.weighting.compares_tasks:
        fix = "Or use weighting=uncertainty or dwa."
        return Meetings(task_count, f"weighting={settings.weighting['name']}", fix, spans_batches=False)
    if objective.aggregator:
        fix = "Or set the Trainer's accumulate_grad_batches, so that a step spans batches of several tasks."
        return Meetings(
            task_count, f"gradients={settings.gradients['name']}", fix, spans_batches=not objective.on_features
        )
    return None
