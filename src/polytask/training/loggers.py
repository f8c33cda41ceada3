"""Registers the experiment trackers (`logger=`). None of them may prompt, stall or end a run."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, TensorBoardLogger

from polytask.core.errors import first_line, warn
from polytask.core.registry import Registry
from polytask.core.settings import Names
from polytask.metrics.scores import Scores
from polytask.training.targets import TARGET, build_target

Say = Callable[[str], None]
LOGGED_TASKS = 20  # with curves of their own in a logger; metrics.json has every task

# `logger(folder, run id, say, *, settings)`
LOGGERS: Registry[Logger | None] = Registry("logger", __name__)


@LOGGERS.register("csv")
def csv_only(folder: Path, run_id: str, say: Say) -> None:
    """Logs nothing beyond the history.csv that every stage writes."""


@LOGGERS.register("tensorboard")
def tensorboard(folder: Path, run_id: str, say: Say) -> Logger:
    """Writes event files under the run folder's tensorboard/."""
    if not find_spec("tensorboard"):
        raise ImportError("TensorBoard is not installed: pip install tensorboard")
    say(f"TensorBoard: tensorboard --logdir {folder}")
    return TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)


@LOGGERS.register("wandb")
def weights_and_biases(
    folder: Path,
    run_id: str,
    say: Say,
    *,
    project: str | None = None,
    entity: str | None = None,
    run_name: str | None = None,
    group: str | None = None,
    tags: Names = (),
    mode: Literal["auto", "online", "offline"] = "auto",
    log_model: bool = False,
) -> Logger | None:
    """Logs to W&B. These settings win over its environment variables. `auto` follows WANDB_MODE, and else the login."""
    from polytask.training.wandb_run import start_run  # importing W&B takes a second

    given = {"project": project, "entity": entity, "run_name": run_name, "run_group": group, "run_tags": tuple(tags)}
    return start_run(folder, run_id, say, {key: value for key, value in given.items() if value}, mode, log_model)


class Tracker:
    """Holds a run's logger across all its stages. If it fails, training goes on without it."""

    def __init__(self) -> None:
        self.logger: Logger | None = None
        self.steps_before = 0  # in earlier stages

    def start(self, settings: Mapping[str, Any], folder: Path, run_id: str, say: Say) -> None:
        if TARGET in settings["logger"]:  # a mistake in it is the user's to mend, before any training
            self.logger = build_target("logger", settings["logger"], Logger)  # type: ignore[type-abstract]
        with self._guarded():
            self.logger = self.logger or LOGGERS.build(settings["logger"], folder, run_id, say)
            if self.logger:
                self.logger.log_hyperparams(dict(settings))

    def log(self, metrics: Mapping[str, float | None], step: int = 0) -> None:
        if self.logger:
            with self._guarded():
                defined = {name: value for name, value in metrics.items() if value is not None}
                self.logger.log_metrics(defined, self.steps_before + step)

    def log_final(self, split: str, scores: Scores) -> None:
        metrics = {f"final/{split}/{name}": value for name, value in scores.overall.items()}
        for task, own in islice(scores.tasks.items(), LOGGED_TASKS):
            metrics |= {f"final/{split}/{metric}/{task}": value for metric, value in own.items()}
        self.log(metrics)

    def keep_model(self, folder: Path) -> None:
        if keep := getattr(self.logger, "keep_model", None):
            with self._guarded():
                keep(folder)

    def finish(self, status: str) -> None:
        logger, self.logger = self.logger, None
        if logger:
            with self._guarded():
                logger.finalize(status)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"The logger failed ({first_line(error)}). The run goes on, and still writes history.csv.")
            self.finish("failed")


class StageLogger(Logger):
    """Offers the run's tracker as a stage's `trainer.logger`, for callbacks that log, such as LearningRateMonitor."""

    def __init__(self, tracker: Tracker, folder: Path) -> None:
        super().__init__()
        self.tracker, self.folder = tracker, folder

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.folder)

    @property
    def log_dir(self) -> str:
        return str(self.folder)

    @property
    def experiment(self) -> Any:
        """Returns the W&B run or TensorBoard's writer, if there is one."""
        logger = self.tracker.logger
        return getattr(logger, "run", None) or getattr(logger, "experiment", None)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since the tracker has the run's settings already."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.tracker.log(metrics, step or 0)
