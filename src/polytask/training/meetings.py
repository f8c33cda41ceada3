"""Noticing a user's loader whose tasks never share a step, under a method that compares the tasks of a step."""

import torch
from torch import Tensor

from polytask.core.errors import PolytaskError

JUDGED_AFTER = 200  # steps, where an epoch is longer
LEAST_SHARE = 0.2  # of a task's steps; batches that are sorted by task still meet at the seams

BATCH_OF_EACH = (
    'Mix the tasks within batches, or give the Trainer a loader for each: fit(module, {"a": one, "b": other})'
)


class Meetings:
    """Counts for each task the steps that had its labels, and those of them that also had another task's."""

    def __init__(self, task_count: int, setting: str, fix: str) -> None:
        self.setting, self.fix = setting, fix
        self.steps = 0
        self.present, self.accompanied = torch.zeros(2, task_count)

    def count(self, active: Tensor) -> None:
        self.steps += 1
        self.present += active
        self.accompanied += active & (active.sum() > 1)
        if self.steps == JUDGED_AFTER:
            self.require_some()

    def require_some(self) -> None:
        seen = self.present > 0
        if seen.sum() > 1 and (self.accompanied < LEAST_SHARE * self.present)[seen].all():
            raise PolytaskError(
                f"{self.setting} compares the tasks of a step, and these steps have labels for one task at a time, so it "
                f"would equal the plain sum. {BATCH_OF_EACH}. {self.fix}"
            )
