"""Handing runs to Hydra: what is refused before it writes anything, and what a sweep's job does under any launcher."""

import argparse
import importlib
import logging
import math
import os
import secrets
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, suppress
from itertools import islice, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import torch
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from polytask.config.composing import as_overrides, composed, config_errors, settings_of, values_of
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, first_line, plain_warnings
from polytask.core.files import atomic
from polytask.core.interrupts import Interrupted, requeue_signal
from polytask.core.presets import CONF
from polytask.core.registry import import_plugins
from polytask.core.settings import as_list
from polytask.launch import cluster
from polytask.launch.sweep import Sweep, job_key, sweep_score
from polytask.run.display import say
from polytask.run.folder import RunFolder, has_trained, make, require_free
from polytask.run.following import follow
from polytask.run.runner import Run
from polytask.run.team import launched_team

CHECKED_JOBS = 20  # of a sweep, to find one whose settings are valid

Work = Callable[[DictConfig, Path, Console], float | None]


def _subfolder(*, _root_: DictConfig) -> str:
    node = _root_.hydra if "hydra" in _root_ else HydraConfig.get()
    return Sweep(Path(node.sweep.dir)).subfolder(job_key(values_of(_root_), _swept(node)), node.job.num)


def _swept(node: Any) -> list[str]:
    return list(filter(None, node.job.env_set.get("POLYTASK_SWEPT", "").split(" ")))


OmegaConf.register_new_resolver("token", lambda: secrets.token_hex(2), use_cache=True, replace=True)
OmegaConf.register_new_resolver("job_folder", _subfolder, replace=True)
OmegaConf.register_new_resolver("slurm_tasks", cluster.tasks_per_node, replace=True)
OmegaConf.register_new_resolver("slurm_gpus", cluster.gpus_per_node, replace=True)


_ADD_ARGUMENT = argparse.ArgumentParser.add_argument


def _add_argument_with_plain_help(parser: argparse.ArgumentParser, *names: str, **options: Any) -> argparse.Action:
    """One of Hydra 1.3's options has an object for its help text, which argparse refuses from Python 3.14 on."""
    if options.get("help") is not None:
        options["help"] = str(options["help"])
    return _ADD_ARGUMENT(parser, *names, **options)


def run_hydra(job: Callable[[DictConfig], Any], arguments: Sequence[str]) -> None:
    """Hydra reads sys.argv, and prints a traceback unless it is told to let errors through."""
    with (
        patch.object(sys, "argv", [sys.argv[0], *arguments]),
        patch.object(argparse.ArgumentParser, "add_argument", _add_argument_with_plain_help),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        config_errors(),
    ):
        hydra.main(str(CONF), "config", version_base="1.3")(job)()


def alternatives(overrides: Sequence[str]) -> list[list[str]]:
    """For each override, those that it stands for. None for a range to search in, or a glob."""
    with config_errors():
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    found = []
    for text, override in zip(overrides, parsed, strict=True):
        listed = override.is_discrete_sweep() and "glob(" not in text
        values = islice(override.sweep_string_iterator(), CHECKED_JOBS) if listed else ()
        found.append([f"{text.partition('=')[0]}={v}" for v in values] if override.is_sweep_override() else [text])
    return found


def make_folder(config: DictConfig, key: str) -> Path:
    with config_errors():
        folder = Path(config.hydra[key].dir).expanduser().absolute()
    make(folder, f"hydra.{key}.dir")
    return folder


def checked_run(overrides: Sequence[str]) -> list[str]:
    """The overrides for one run, with its folder. From here on, a killed run can be resumed."""
    for text, choices in zip(overrides, alternatives(overrides), strict=True):
        if choices != [text]:
            key = text.partition("=")[0].lstrip("+")
            raise PolytaskError(f"{key} has several values. Add -m to run each, or write a list as [a,b].")
    config = composed(overrides)
    for group in ("launcher", "sweeper"):
        if (name := config.hydra.runtime.choices[f"hydra/{group}"]) != "basic":
            raise PolytaskError(f"hydra/{group}={name} acts only on a sweep, and would be ignored. Add -m.")
    settings, folder = settings_of(config), make_folder(config, "run")
    RunFolder(folder, settings)
    return [*overrides, *as_overrides({"hydra.run.dir": [folder]})]


def require_launcher(config: DictConfig) -> None:
    if config.hydra.runtime.choices["hydra/launcher"] == "slurm":
        cluster.gpus_of_a_node(config.hydra.launcher.partition)


def checked_sweep(overrides: Sequence[str]) -> tuple[Sweep, list[str]]:
    """Settings that no job could run with are refused here. One bad combination fails alone, later."""
    choices, errors = alternatives(overrides), []
    for combination in islice(product(*filter(None, choices)), CHECKED_JOBS):
        config = composed(combination)
        try:
            if all(choices):
                settings_of(config)
            break
        except PolytaskError as error:
            errors.append(error)
    else:
        if len(errors) < CHECKED_JOBS or len(set(map(str, errors))) == 1:
            raise errors[0]
    require_launcher(config)
    if config.hydra.runtime.choices["hydra/sweeper"] == "optuna":
        importlib.import_module("optuna").logging.set_verbosity(logging.ERROR)
    folder = make_folder(config, "sweep")
    if (folder / "run.json").exists():
        raise PolytaskError(f"{folder} holds a single run. Choose another folder with hydra.sweep.dir=DIR.")
    swept = [
        text.partition("=")[0].lstrip("+") for text, each in zip(overrides, choices, strict=True) if each != [text]
    ]
    extra = [*as_overrides({"hydra.sweep.dir": [folder]}), f"++hydra.job.env_set.POLYTASK_SWEPT='{' '.join(swept)}'"]
    return Sweep(folder), [*(text for text in overrides if not text.startswith("hydra.sweep.dir=")), *extra]


def run_sweep(overrides: Sequence[str], work: Work | None = None) -> None:
    """A job's own failure is written to its error.txt. What is raised here is a launcher's.

    `work` takes the place of training with a job's settings. Its caller reports the progress.
    """

    def job(config: DictConfig) -> float:
        return _job(config, work or _swept_run, quiet=work is not None)

    try:
        run_hydra(job, [*overrides, "--multirun"])
    except (RuntimeError, OSError) as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise PolytaskError(
            f"The launcher failed: {' '.join(lines[:2]).rstrip('.')}. Jobs that were queued go on; "
            "repeat the command with the same folder to run what has not finished."
        ) from None


def _job(config: DictConfig, work: Work, quiet: bool) -> float:
    """The validation score, for a sweeper. It is the lowest there is after a failure, so that the sweep goes on."""
    team, node = launched_team(), HydraConfig.get()
    if team and team.place.rank:  # submitit starts the job on every rank
        follow(team)
        return -math.inf
    path, away = Path(node.runtime.output_dir), node.runtime.choices["hydra/launcher"] != "basic"
    try:
        with ExitStack() as stack:
            if team and away:
                stack.callback(team.dismiss)
            log = stack.enter_context((path / "train.log").open("a", 1, "utf-8")) if away or quiet else None
            if log:
                stack.enter_context(redirect_stderr(log))
            stack.enter_context(plain_warnings())
            (path / "error.txt").unlink(missing_ok=True)
            score = work(config, path, Console(file=log, highlight=False))
    except Interrupted as stop:
        if stop.number == requeue_signal():
            signal.raise_signal(stop.number)  # the checkpoint is safe: now submitit's handler requeues the job
        raise
    except Exception as error:
        ours = isinstance(error, PolytaskError)
        with suppress(PolytaskError), atomic(path / "error.txt") as scratch:
            scratch.write_text(f"{error}\n" if ours else f"{first_line(error)}.\n{traceback.format_exc()}", "utf-8")
        if not quiet:
            print(f"Job {path.name} failed: {error if ours else first_line(error)}", file=sys.stderr)
        return -math.inf
    if away and not quiet:
        print(f"Job {path.name} finished.", flush=True)
    return -math.inf if score is None else score


def _swept_run(config: DictConfig, path: Path, console: Console) -> float | None:
    node = HydraConfig.get()
    sweep = Sweep(Path(node.sweep.dir))
    sweep.enter(job_key(values_of(config), _swept(node)), path, list(node.overrides.task))
    words = [word.lstrip("+") for word in node.overrides.task]
    say(console, f"\nJob {path.name}: {' '.join(w for w in words if w.partition('=')[0] in _swept(node))}")
    import_plugins(as_list(values_of(config)["plugins"]))
    return run_job(settings_of(config), path, console, sweep.folder.name)


def run_job(settings: Settings, path: Path, console: Console, group: str, prepared: Path | None = None) -> float | None:
    """Train, go on, or find the run finished."""
    settings = _placed(settings, group)
    if not (resume := has_trained(path)):
        require_free(path)
    with patch.dict(os.environ):
        os.environ.pop("WANDB_RUN_ID", None)  # it names one run, and each job is a run of its own
        predictor = Run(settings, path, console, resume=resume, prepared=prepared).execute()
    return sweep_score(predictor.metrics)


def _placed(settings: Settings, sweep: str) -> Settings:
    """A job's logger is grouped by its sweep. Jobs that run side by side on one machine take its GPUs in turn."""
    node, logger, trainer = HydraConfig.get(), dict(settings.logger), dict(settings.trainer)
    if "group" in logger:
        logger["group"] = logger["group"] or os.environ.get("WANDB_RUN_GROUP") or sweep
    side_by_side = node.runtime.choices["hydra/launcher"] == "parallel" and trainer["accelerator"] != "cpu"
    if side_by_side and trainer["devices"] == 1 and (gpus := torch.cuda.device_count()) > 1:
        trainer["devices"] = [node.job.num % gpus]
    return settings.model_copy(update={"logger": logger, "trainer": trainer})
