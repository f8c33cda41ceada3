"""Starts a job's own W&B run. Its settings are our defaults, then W&B's environment variables, then `logger.*`.

Lightning's WandbLogger is not used, since it takes over a run that the caller has open.
"""

import io
import os
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch.loggers import Logger

from polytask.core.errors import first_line, warn
from polytask.store.files import read_stored, write_stored

NOTE = "wandb.json"  # in the run folder: which W&B run it is, for resuming
STEP = "trainer/global_step"
DEFAULTS = {
    "project": "polytask",
    "silent": True,
    "console": "off",
    "reinit": "create_new",  # leaves `wandb.run`, and the run that it holds, alone
    "init_timeout": 10,
    "finish_timeout": 60,
    "finish_timeout_raises": True,
}


class GuestLogger(Logger):
    """Adds metrics to a run that is somebody else's to configure and to finish."""

    def __init__(self, run: wandb.Run, log_model: bool) -> None:
        super().__init__()
        self.run, self.log_model = run, log_model

    @property
    def name(self) -> str | None:
        return self.run.name

    @property
    def version(self) -> str:
        return self.run.id

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since the config is the owner's."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.run.log({**metrics, STEP: step})

    def keep_model(self, folder: Path) -> None:
        if self.log_model:
            with redirect_stderr(io.StringIO()):
                self.run.log_artifact(str(folder / "model"), name=f"model-{self.run.id}", type="model")


class OwnLogger(GuestLogger):
    def __init__(self, run: wandb.Run, log_model: bool) -> None:
        super().__init__(run, log_model)
        run.define_metric(STEP)
        run.define_metric("*", step_metric=STEP, step_sync=True)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        with redirect_stderr(io.StringIO()):  # W&B remarks on each key that a sweep has set already
            self.run.config.update(params, allow_val_change=True)

    def finalize(self, status: str) -> None:
        settings = self.run.settings
        try:
            with redirect_stderr(io.StringIO()):
                self.run.finish(exit_code=int(status != "success"))
        except TimeoutError:
            warn(
                f"W&B did not finish uploading in {settings.finish_timeout:g} seconds. Upload the rest with "
                f"`wandb sync {settings.sync_dir}`, or allow more with WANDB_FINISH_TIMEOUT."
            )


def start_run(
    folder: Path, run_id: str, say: Callable[[str], None], given: dict[str, Any], mode: str, log_model: bool
) -> Logger | None:
    session = wandb.setup().settings
    mode = (os.environ.get("WANDB_MODE") or session.mode) if mode == "auto" else mode
    if mode == "disabled":
        return None
    if wandb.run and session.sweep_id:  # under an agent, W&B gives every run of a process the trial's id
        say("W&B: logging to the sweep's open run.")
        return GuestLogger(wandb.run, log_model)
    settings = _settings(folder, run_id, given)
    with redirect_stderr(io.StringIO()):
        run, line = _online_or_offline(settings, mode)
    say(line)
    identity = {key: getattr(run.settings, key) or None for key in ("run_id", "run_name", "project", "entity")}
    write_stored(folder / NOTE, {"run": run_id, "settings": identity})
    return OwnLogger(run, log_model)


def _settings(folder: Path, run_id: str, given: dict[str, Any]) -> wandb.Settings:
    settings = wandb.Settings(run_id=run_id, run_name=folder.name, root_dir=str(folder.absolute()))
    settings.update_from_dict(DEFAULTS)
    settings.update_from_dict(_to_resume(folder, run_id))
    environment = {key: value for key, value in os.environ.items() if value and key != "WANDB_REINIT"}
    if wandb.run and wandb.run.id == environment.get("WANDB_RUN_ID"):  # the caller's run has taken it
        del environment["WANDB_RUN_ID"]
    settings.update_from_env_vars(environment)
    settings.update_from_dict(given)
    return settings


def _to_resume(folder: Path, run_id: str) -> dict[str, Any]:
    """Returns the settings that continue this run's earlier W&B run, if any. Offline, they tell `wandb sync` so."""
    if (folder / NOTE).exists() and (note := read_stored(folder / NOTE))["run"] == run_id:
        return {**note["settings"], "resume": "allow"}
    return {"resume": "allow"} if any(folder.glob(f"wandb/*run-*-{run_id}")) else {}  # a folder without the note


def _online_or_offline(settings: wandb.Settings, mode: str) -> tuple[wandb.Run, str]:
    """Returns the run, and the line that tells the user of it."""
    hint = "`wandb sync` uploads the run later"
    if mode not in ("offline", "dryrun"):
        try:
            if _logged_in():
                run = wandb.init(settings=settings, mode="online", resume=settings.resume or "allow")
                return run, f"W&B: {run.url}"
            hint = "`wandb login` tracks runs online, and logger=csv turns it off"
        except wandb.Error as error:
            hint = f"it could not connect ({first_line(error)}); {hint}"
            wandb.setup().ensure_service().inform_finish(str(settings.run_id))  # or the id stays "in use"
    return wandb.init(settings=settings, mode="offline"), f"W&B is offline: {hint}."


def _logged_in() -> bool:
    """Asks the open run if there is one, since `wandb.login` then always says no."""
    if wandb.run:
        return not (wandb.run.offline or wandb.run.disabled)
    return wandb.login(prompt=False, verify=False)
