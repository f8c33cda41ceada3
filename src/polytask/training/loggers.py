"""Experiment trackers (`logger=`). None of them may prompt, stall or end a run."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger

from polytask.core.errors import first_line, warn
from polytask.core.registry import Registry
from polytask.core.settings import Names

Say = Callable[[str], None]
CONNECT_SECONDS = 10

# `logger(folder, run id, say, *, settings)`
LOGGERS: Registry[Logger | None] = Registry("logger", __name__)


@LOGGERS.register("csv")
def csv_only(folder: Path, run_id: str, say: Say) -> None:
    """Nothing beyond the history.csv that every stage writes."""


@LOGGERS.register("tensorboard")
def tensorboard(folder: Path, run_id: str, say: Say) -> Logger:
    """Event files under the run folder's tensorboard/."""
    if not find_spec("tensorboard"):
        raise ImportError("TensorBoard is not installed: pip install tensorboard")
    say(f"TensorBoard: tensorboard --logdir {folder}")
    return TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)


class WandbRun(WandbLogger):
    uploads = False

    def keep_model(self, folder: Path) -> None:
        if self.uploads:
            with contextlib.redirect_stderr(io.StringIO()):
                self.experiment.log_artifact(str(folder / "model"), name=f"model-{self.experiment.id}", type="model")

    def finalize(self, status: str) -> None:
        self.experiment.finish(exit_code=int(status != "success"))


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
    """`auto` follows WANDB_MODE, and else is online for a user who is logged in."""
    import wandb

    def start(offline: bool) -> WandbRun:
        logger = WandbRun(
            name=run_name or folder.name,
            save_dir=folder.absolute(),
            id=run_id,
            project=project or os.environ.get("WANDB_PROJECT", "polytask"),
            entity=entity,
            group=group,
            tags=list(tags),
            mode="offline" if offline else "online",
            resume=None if offline else "allow",
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", init_timeout=CONNECT_SECONDS),
        )
        with contextlib.redirect_stderr(io.StringIO()):  # W&B objects to an argument that Lightning passes
            logger.experiment  # noqa: B018  (starts the run)
        logger.uploads = log_model
        return logger

    chosen = wandb.setup().settings.mode if mode == "auto" else mode
    if chosen == "disabled":
        return None
    hint = "`wandb sync` uploads the run later"
    if chosen not in ("offline", "dryrun"):
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                if wandb.login(prompt=False, verify=False):
                    logger = start(offline=False)
                    say(f"W&B: {logger.experiment.url}")
                    return logger
            hint = "`wandb login` tracks runs online, and logger=csv turns it off"
        except wandb.Error as error:
            hint = f"it could not connect ({first_line(error)}); {hint}"
    say(f"W&B is offline: {hint}.")
    return start(offline=True)


class Tracker:
    """A run's logger across all its stages. If it fails, training goes on without it."""

    def __init__(self) -> None:
        self.logger: Logger | None = None
        self.steps_before = 0  # in earlier stages

    def start(self, settings: Mapping[str, Any], folder: Path, run_id: str, say: Say) -> None:
        with self._guarded():
            self.logger = LOGGERS.build(settings["logger"], folder, run_id, say)
            if self.logger:
                self.logger.log_hyperparams(dict(settings))

    def log(self, figures: Mapping[str, float | None], step: int = 0) -> None:
        if self.logger:
            with self._guarded():
                defined = {name: value for name, value in figures.items() if value is not None}
                self.logger.log_metrics(defined, self.steps_before + step)

    def keep_model(self, folder: Path) -> None:
        if keep := getattr(self.logger, "keep_model", None):
            with self._guarded():
                keep(folder)

    def finish(self, status: str) -> None:
        if self.logger:
            with self._guarded():
                self.logger.finalize(status)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.logger = None
            warn(f"The logger failed ({first_line(error)}). The run goes on, and still writes history.csv.")
