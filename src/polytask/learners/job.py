"""What a run hands to its learner, and what it gets back."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rich.console import Console

from polytask.core.interrupts import Interrupts
from polytask.learners.settings import RunSettings
from polytask.predictor import Predictor
from polytask.rows.dataset import Predicted
from polytask.tables.dataset import TableDataset
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.loggers import Tracker
from polytask.training.module import TrainingModule


class FoldRun(NamedTuple):
    """An ordinary run on the rows of one fold, which a learner over learners asks for."""

    settings: RunSettings
    fold: str  # runs with the same one have the same rows
    targets: tuple[str, ...] = ()  # those to learn, if not all
    rounds: tuple[int, ...] = ()  # to train for without validation, as in `Stage.epochs`


class Ended(NamedTuple):
    """How one of many runs went."""

    seconds: float
    training_seconds: float = 0.0
    error: str | None = None


class Pace:
    """Decides which of many runs start, and how long each may train. This one starts them in turn, without limits."""

    workers = 1  # how many may go side by side
    queued_seconds: float | None = None  # the limit of each run where a launcher gets them all at once

    def schedule(self, runs: Collection[str]) -> Iterator[tuple[str, float | None]]:
        """Yields the runs to start, each with its limit. It is asked for the next one when a worker is free."""
        for name in runs:
            yield name, None

    def record(self, run: str, ended: Ended) -> None:
        """Is told of each run that ends."""


@dataclass(frozen=True)
class Job:
    """The data to learn from, and the run around it."""

    settings: RunSettings
    data: TableDataset
    source: Predictor | None  # the network that `init` or `strategy.source` names
    folder: Path
    resume: bool
    # Prepares the rows again: with `train_on_val=True` for a refit, or with `base=` as a trained model encodes them.
    prepare: Callable[..., TableDataset]
    on_all_ranks: Callable[[], AbstractContextManager[None]]  # after it, rank 0 goes on alone
    interrupts: Interrupts
    module_class: Callable[..., TrainingModule]  # the public LightningModule, which takes the table's `transform`
    rounds: tuple[int, ...] = ()  # of a blend's refitted member

    # Only rank 0 is given the rest.
    # Gets runs done, each in folds/<its name>. Without a pace, the first failure is raised.
    execute: Callable[[Mapping[str, FoldRun], Pace | None], None] = lambda runs, pace: None
    started: float = 0.0  # by `time.monotonic`
    console: Console = field(default_factory=lambda: Console(quiet=True))
    tracker: Tracker = field(default_factory=Tracker)
    callbacks: CallbackObjects = field(default_factory=CallbackObjects)


@dataclass(frozen=True)
class Trained:
    """A learner's model, with what the run needs to adjust and score it."""

    model: Predictor
    data: TableDataset  # as the model encodes it
    held_out: dict[str, Predicted]  # `val` and, with folds, `cv`, each from models that did not train on those rows
    metrics: dict[str, Any]  # what metrics.json says of the training


def training_summary(
    model_size: int,
    epochs: int,
    seconds: float,
    rows: float,
    best_epochs: dict[str, list[int]],
    step_times: Iterable[tuple[float | None, int]],
) -> dict[str, Any]:
    """Makes the entry `train` of metrics.json. `step_times` has each fit's seconds per step, and its weight in the mean."""
    timed = [(time, weight) for time, weight in step_times if time and weight]
    return {
        "epochs": epochs,
        "seconds": round(seconds, 3),
        "rows_per_second": round(rows / max(seconds, 1e-9)),
        "seconds_per_step": round(fmean(*zip(*timed, strict=True)), 7) if timed else None,
        "parameters": model_size,
        "best_epochs": best_epochs,
    }
