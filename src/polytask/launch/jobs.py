"""Does one job of a sweep, under any launcher."""

import math
import re
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, chdir, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from polytask.config.app import config_errors
from polytask.config.assignments import key_of
from polytask.config.composing import settings_of
from polytask.config.overrides import map_leaves, unpacked
from polytask.config.settings import Settings
from polytask.config.values import as_job, composed_in_app, merged_targets, overrides_of
from polytask.core.errors import PolytaskError, plain_warnings
from polytask.core.interrupts import Interrupted, requeue_signal
from polytask.core.process import environment
from polytask.launch.sweep import Sweep, job_key, sweep_score
from polytask.run.display import say
from polytask.run.folder import read_record, record_error
from polytask.run.job import PlannedRun
from polytask.run.resume import MAY_CHANGE, differences
from polytask.run.runner import run_planned
from polytask.run.worker import run_worker
from polytask.run.world import launched_world

SWEPT_KEYS = "POLYTASK_SWEPT"  # in hydra.job.env_set, which reaches a job wherever it runs

# (the job's config, its folder, where it prints): its validation score
Work = Callable[[DictConfig, Path, Console], float | None]


def run_guarded(work: Work, config: DictConfig, quiet: bool, cwd: Path) -> float:
    """Returns the validation score for a sweeper. After a failure it is -inf, so that the sweep goes on."""
    world, hydra = launched_world(), HydraConfig.get()
    if world and world.rank_info.rank:  # submitit starts the job on every rank
        run_worker(world)
        return -math.inf
    path = Path(hydra.runtime.output_dir)
    in_own_process = hydra.runtime.choices["hydra/launcher"] != "basic"
    try:
        with ExitStack() as stack:
            stack.enter_context(chdir(cwd))  # a process that is reused may have begun elsewhere
            if world and in_own_process:
                stack.callback(world.close)
            log = None
            if in_own_process or quiet:
                log = stack.enter_context((path / "train.log").open("a", 1, "utf-8"))
                stack.enter_context(redirect_stderr(log))
            stack.enter_context(plain_warnings())
            (path / "error.txt").unlink(missing_ok=True)
            score = work(config, path, Console(file=log, highlight=False))
    except Interrupted as stop:
        if stop.number == requeue_signal():
            signal.raise_signal(stop.number)  # the checkpoint is safe: now submitit's handler requeues the job
        raise
    except Exception as error:
        message = record_error(path, error)
        if not quiet:
            print(f"Job {path.name} failed: {message}", file=sys.stderr)
        return -math.inf
    if in_own_process and not quiet:
        print(f"Job {path.name} finished.", flush=True)
    return -math.inf if score is None else score


def run_swept(config: DictConfig, path: Path, console: Console) -> float | None:
    """Does the `Work` of `train -m`."""
    hydra = HydraConfig.get()
    sweep = Sweep(Path(hydra.sweep.dir))
    overrides: Any = OmegaConf.to_container(hydra.overrides.task)
    sweep.add_job(_key(config, hydra), path, overrides)
    varying = (text.lstrip("+") for text in overrides if key_of(text) in _swept_keys(hydra))
    say(console, f"\nJob {path.name}: {' '.join(varying)}")
    if merged_targets(config, hydra.runtime.choices):  # which the sweeper's own composing leaves in
        config = _recomposed(hydra)
    return run_or_resume(PlannedRun(settings_of(config)), path, console, sweep.folder.name)


def run_or_resume(planned: PlannedRun, path: Path, console: Console, sweep_name: str) -> float | None:
    """Trains a run, resumes it or finds it finished, and returns its validation score."""
    planned = planned._replace(settings=_for_this_job(planned.settings, sweep_name))
    with environment(WANDB_RUN_ID=None):  # it names one run, and each job is a run of its own
        return sweep_score(run_planned(planned, path, console).metrics)


def _for_this_job(settings: Settings, sweep_name: str) -> Settings:
    """Files a job's W&B run under its sweep, and gives jobs that run side by side the machine's GPUs in turn."""
    hydra = HydraConfig.get()
    trainer = dict(settings.trainer)
    side_by_side = hydra.runtime.choices["hydra/launcher"] == "parallel" and trainer["accelerator"] != "cpu"
    if side_by_side and trainer["devices"] == 1 and torch.cuda.device_count() > 1:
        trainer["devices"] = [hydra.job.num % torch.cuda.device_count()]
    return settings.in_logger_group(sweep_name).model_copy(update={"trainer": trainer})


def _recomposed(hydra: Any) -> DictConfig:
    return composed_in_app(hydra.job.config_name, overrides_of(hydra))


def _swept_keys(hydra: Any) -> list[str]:
    return str(hydra.job.env_set.get(SWEPT_KEYS, "")).split()


def _key(config: DictConfig, hydra: Any) -> str:
    """Returns the job's key. Its folder follows from that, so ${hydra:runtime.output_dir} counts as plain text."""
    raw: Any = OmegaConf.to_container(config)
    raw.pop("hydra", None)
    with config_errors():
        values = OmegaConf.to_container(OmegaConf.create(map_leaves(_without_hydra_resolver, raw)), resolve=True)
    return job_key(map_leaves(unpacked, values), _swept_keys(hydra))


def _without_hydra_resolver(value: Any) -> Any:
    return re.sub(r"\$\{(hydra:[^{}]*)\}", r"\1", value) if isinstance(value, str) else value


def _job_folder(*, _root_: DictConfig) -> str:
    hydra = _root_.hydra if "hydra" in _root_ else HydraConfig.get()
    return Sweep(Path(hydra.sweep.dir)).subfolder(
        _key(_root_, hydra), hydra.job.num, partial(_has_same_settings, hydra)
    )


def _has_same_settings(hydra: Any, run: Path) -> bool:
    """Whether the run in that folder has the settings that this job would have there."""
    swept = tuple(_swept_keys(hydra))
    may_change = tuple(key for key in MAY_CHANGE if not key.startswith(swept))
    config = _recomposed(hydra)
    with suppress(PolytaskError), as_job(config, run):
        stored = read_record(run)["settings"]
        return not differences(stored, settings_of(config).with_rules(stored["data"].get("rules", {})), may_change)
    return False


OmegaConf.register_new_resolver("job_folder", _job_folder, replace=True)
