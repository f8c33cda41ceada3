"""Where the runs of `model=auto` train: in this process, or side by side in processes that last for all of them."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.columns.base import role_named
from polytask.config.models import ALL_MODELS
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, first_line, plain_warnings, unshown_warnings
from polytask.core.process import usable_threads
from polytask.core.registry import import_plugins
from polytask.nn import ENCODERS
from polytask.run.auto.processes import InOtherProcesses
from polytask.run.job import PlannedRun
from polytask.tables.dataset import TableDataset

WORTH_PROCESSES = 60  # seconds of budget; a process takes several to start
MOST_WORKERS = 16

TrainRun = Callable[[PlannedRun, Path, Console], Any]  # returns its Predictor


@dataclass(frozen=True)
class Ended:
    """What a worker says of a run."""

    seconds: float
    training_seconds: float = 0.0
    error: str | None = None


def worker_count(settings: Settings, data: TableDataset, models: Mapping[str, dict[str, Any]]) -> int:
    """One for each thread that can run. Another process knows only our components, and those of `plugins`."""
    components = [
        *(type(target) for target in data.schema.targets),
        *(type(role_named(feature.role)) for feature in data.schema.features),
        *(ALL_MODELS[model["name"]] for model in models.values()),
        ENCODERS[settings.encoder["name"]],
    ]
    are_known = all(each.__module__.startswith(("polytask.", *settings.plugins)) for each in components)
    is_worth_it = settings.model["seconds"] >= WORTH_PROCESSES
    return min(usable_threads(), MOST_WORKERS) if are_known and is_worth_it else 1


class InThisProcess(Executor):
    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


@contextmanager
def pool_of(workers: int) -> Iterator[Executor]:
    """Leaving it ends the runs that are still going. They resume from their checkpoints."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"joblib\.externals\.loky")  # its advice on psutil and on timeouts
        with InThisProcess() if workers == 1 else InOtherProcesses(workers) as pool:
            yield pool


def work(train_run: TrainRun, values: dict[str, Any], prepared: Path, path: Path) -> Ended:
    """Settings travel as JSON, since a worker must import their plugins before it can check them."""
    start = time.monotonic()
    import_plugins(values["plugins"])
    try:
        with plain_warnings(), unshown_warnings():  # the whole run warns about the whole table
            planned = PlannedRun(Settings.checked(values), prepared=prepared, report=False)
            model = train_run(planned, path, Console(quiet=True))
    except PolytaskError as error:
        return Ended(time.monotonic() - start, error=str(error))
    except Exception as error:  # a library's, which the other members need not share
        return Ended(time.monotonic() - start, error=f"It failed with {type(error).__name__}: {first_line(error)}.")
    return Ended(time.monotonic() - start, model.metrics["train"]["seconds"])
