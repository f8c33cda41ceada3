"""What rank 0 sends to the other ranks, so that they train the same model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.core.settings import Record
from polytask.nn.network import Network
from polytask.predictor import Predictor, load
from polytask.trained.modules.calibrated import uncalibrated


class PlannedRun(NamedTuple):
    """One of many runs: a sweep's, a comparison's or a fold. The fields are arguments of `run`."""

    settings: Settings
    frames: Mapping[str, Any] | None = None
    prepared: Path | None = None
    report: bool = True


class Job(Record):
    settings: Settings
    path: Path  # the run folder
    resume: bool = False
    streamed: bool | None = None  # as it was before, since that decides the order of the rows
    prepared: Path | None = None  # a folder with the data, where several runs share it

    def source_model(self) -> Predictor | None:
        """The trained network that `init` or `strategy.source` starts from."""
        folder = self.settings.source
        if not folder:
            return None
        source = uncalibrated(load(folder, "cpu"))
        if not isinstance(source.module, Network) or source.module.members > 1:
            raise PolytaskError(f"The model in {folder} is not a single network, so it cannot be trained on.")
        return source
