"""How a run is described to another process: to a launcher's job, or to the other ranks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from polytask.config.settings import Settings
from polytask.core.settings import Record


class PlannedRun(NamedTuple):
    """One of many runs: a sweep's, a comparison's or a fold. The fields are arguments of `run`."""

    settings: Settings
    frames: Mapping[str, Any] | None = None
    prepared: Path | None = None
    report: bool = True
    targets: tuple[str, ...] = ()
    rounds: tuple[int, ...] = ()


class Order(Record):
    """What rank 0 sends to the other ranks, so that they train the same model."""

    settings: Settings
    path: Path  # the run folder
    resume: bool = False
    has_begun: bool = False  # so it has read its data before
    streamed: bool | None = None  # as it was before, since that decides the order of the rows
    prepared: Path | None = None  # a folder with the data, where several runs share it; for loaders, a file
    targets: tuple[str, ...] = ()  # those to learn, if not all
    rounds: tuple[int, ...] = ()  # to train for without validation
