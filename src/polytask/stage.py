"""What a strategy asks of a learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.data.dataset import Dataset
from polytask.data.schedules import AllTasks, MakeSchedule
from polytask.predictor import Predictor

Penalty = Callable[[nn.Module], Tensor]


@dataclass(frozen=True)
class Stage:
    """One fit, kept at its best validation score. Its name is its folder and, with the run's seed, its seed."""

    name: str
    rows: Batch | None = None  # the training rows, unless given
    tasks: Sequence[int] | None = None  # all, unless given; what the others own is frozen
    scope: Literal["all", "private", "head"] = "all"  # which parameters train
    schedule: MakeSchedule = AllTasks
    penalties: Sequence[Penalty] = ()
    epochs: Sequence[int] | None = None  # the best epochs of an earlier fit, to repeat without validation


@dataclass(frozen=True)
class StageResult:
    epochs: int
    best_epochs: list[int]  # one, or one per task where the tasks are independent
    seconds: float
    rows: int


class Learner(Protocol):
    data: Dataset
    results: dict[str, StageResult]

    def fit(self, stage: Stage, init: Predictor | None = None) -> Predictor:
        """Train from `init`, which is left as it is, or from fresh weights."""
