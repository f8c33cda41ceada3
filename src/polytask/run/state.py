"""Holds what a run has on rank 0 while it goes, whatever its data."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.files import write_json
from polytask.core.interrupts import Interrupts
from polytask.metrics.scores import Scores
from polytask.run.display import say
from polytask.run.executor import Executor
from polytask.run.folder import RunFolder
from polytask.run.job import Order
from polytask.run.world import World
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import on_gpus
from polytask.training.loggers import Tracker


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    order: Order
    frames: Mapping[str, Any]
    console: Console
    callbacks: CallbackObjects
    executor: Executor  # of its folds
    has_report: bool
    tracker: Tracker = field(default_factory=Tracker)
    interrupts: Interrupts = field(default_factory=Interrupts)
    training: ExitStack = field(default_factory=ExitStack)  # holds the other ranks and the scratch files
    started: float = field(default_factory=time.monotonic)

    @property
    def tables(self) -> Console:
        """Returns where the data and the results are shown. A run with folds shows them once, and its folds do not."""
        return Console(quiet=True) if self.order.settings.is_fold else self.console

    def start_logging(self) -> None:
        record = self.folder.record
        self.tracker.start(record["settings"], self.folder.path, record["id"], partial(say, self.console))

    def record_scores(self, metrics: Mapping[str, Any], scores: Mapping[str, Scores]) -> None:
        write_json(self.folder.path / "metrics.json", metrics)
        for split, split_scores in scores.items():
            self.tracker.log_final(split, split_scores)
        self.tracker.keep_model(self.folder.path)
        self.folder.update()  # the report reads the warnings from run.json


@contextmanager
def on_all_ranks(world: World | None, settings: Settings, training: ExitStack) -> Iterator[None]:
    """Connects the ranks for the training, and lets them and the scratch files go after it."""
    with world.process_group(on_gpus(settings.trainer)) if world else nullcontext():
        yield
    training.close()
