"""Says what a strategy asks of a fitter."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from torch import Tensor, nn

from polytask.core.batch import Batch
from polytask.metrics.scores import Scores
from polytask.nn.network import Network
from polytask.objectives.anchors import Anchors
from polytask.rows.dataset import Dataset
from polytask.rows.schedules import AllTasks, MakeSchedule
from polytask.schema import Schema
from polytask.trained.model import Model

Penalty = Callable[[nn.Module], Tensor]
Scope = Literal["all", "private", "head"]
Part = Scope | Literal["trunk", "adapter"]


@dataclass(frozen=True)
class Stage:
    """Describes one fit, which is kept at its best validation score. Its name gives it its folder and its seed.

    A penalty or loss that is a module moves to the device, and its parameters train too.
    """

    name: str
    rows: Batch | None = None  # the training rows, unless given
    tasks: Sequence[int] | None = None  # all, unless given; what the others own is frozen
    scope: Part = "all"  # which parameters train
    schedule: MakeSchedule = AllTasks
    penalties: Sequence[Penalty] = ()
    lr_scale: float = 1.0
    epochs: Sequence[int] | None = None  # to train for without validation: one number, or one per task
    most_epochs: int | None = None
    loss: nn.Module | None = None  # (network, batch) to losses [S, B], in place of the labels' own
    infer: Callable[[Any], np.ndarray] | None = None  # from a network, its predictions for the validation rows

    @property
    def is_plain(self) -> bool:
        """Says whether it has no penalty or loss of its own. Those may read any embedding, or draw at random."""
        return not self.penalties and not self.loss

    def task_indices(self, schema: Schema) -> list[int]:
        return list(range(len(schema.tasks)) if self.tasks is None else self.tasks)


def is_in_scope(network: Network, name: str, scope: Part) -> bool:
    """Says whether a stage of this scope trains the parameter of that name."""
    head, adapter = name.startswith(("heads.", "own_heads.")), name.startswith("adapter.")
    return {
        "all": not adapter,
        "private": name in network.owners,
        "head": head,
        "adapter": adapter,
        "trunk": not head and not adapter,
    }[scope]


def stage_name(kind: str, number: int, schema: Schema, tasks: Sequence[int]) -> str:
    """Returns a name such as finetune-2-income, which is safe for a folder whatever the tasks are called."""
    title = re.sub(r"\W+", "_", "_".join(schema.tasks[task].name for task in tasks))[:40].strip("_")
    return f"{kind}-{number}-{title}".rstrip("-")


@dataclass(frozen=True)
class StageResult:
    epochs: int
    best_epochs: list[int]  # one, or one per task where the tasks are independent
    seconds: float
    rows: int
    steps: int = 0
    cut_short: bool = False  # by the epoch limit, before its patience ran out
    seconds_per_step: float | None = None  # without validation


class Fitter(Protocol):
    results: dict[str, StageResult]
    report: dict[str, Any]  # what the strategy adds to metrics.json
    decisions: dict[str, Any]

    @property
    def data(self) -> Dataset: ...

    @property
    def seed(self) -> int: ...

    def fit(self, stage: Stage, init: Model | None = None) -> Model:
        """Trains from `init`, which is left as it is, or from fresh weights."""

    def on(self, data: Dataset) -> "Fitter":
        """Returns the same fitter, with the same records, on other data."""

    def decide(self, name: str, choose: Callable[[], Any]) -> Any:
        """Makes a choice that reads validation rows. `refit`, which has none, repeats the earlier one of that name."""


class NetworkFitter(Fitter, Protocol):
    @property
    def source(self) -> Model | None:
        """Returns the model in `strategy.source`."""

    def untrained(self, name: str) -> Model:
        """Returns the network that a stage of this name would start from."""

    def scores(self, model: Model, split: Any) -> Scores:
        """Scores a model on `data.val` or `data.test`."""

    def specialists(self, shared: Model) -> Any:
        """Returns what gives a task a version of its own, as `Specialists` does."""

    def anchors(self, model: Model, tasks: Sequence[int], is_sampled: bool, most_rows: int) -> Anchors:
        """Returns a model's weights, with their Fisher information on these tasks' training rows."""
