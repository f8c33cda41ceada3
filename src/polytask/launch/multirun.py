"""Starts a sweep. Settings that no job could run with are refused before Hydra writes anything."""

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.types import RunMode
from omegaconf import DictConfig

from polytask.config.app import ConfigLocation, config_errors, hydra_app
from polytask.config.assignments import is_hydra_key, key_of
from polytask.config.composing import settings_of
from polytask.config.overrides import render, swept_overrides
from polytask.config.settings import Settings
from polytask.config.sweepers import is_search
from polytask.config.unused import refuse_unused
from polytask.config.values import composed, output_folder
from polytask.core.errors import PolytaskError
from polytask.launch.cluster import require_launcher
from polytask.launch.jobs import SWEPT_KEYS, Work, run_guarded
from polytask.launch.sweep import Sweep
from polytask.run.folder import make_folder_of_runs

if TYPE_CHECKING:
    from polytask.launch.search import Search

CHECKED_JOBS = 20  # of a sweep, to find one whose settings are valid
OLDEST_OPTUNA = 4


def checked_sweep(overrides: Sequence[str], location: ConfigLocation) -> tuple[Sweep, list[str]]:
    """Makes the sweep's folder, and returns it with the overrides that tell the jobs of it."""
    with config_errors():
        swept = swept_overrides(overrides, CHECKED_JOBS)
    choices = [swept.get(text, [text]) for text in overrides]
    config = _first_valid_job(choices, location)
    require_launcher(config)
    search = _search(config, overrides)
    folder = output_folder(config, "sweep")
    if not any(folder.glob("*/run.json")):  # a sweep that has begun goes on as it began
        refuse_unused(_all_jobs(choices, location))
    make_folder_of_runs(folder, "hydra.sweep.dir")
    swept_keys = " ".join(search.space.distributions if search else map(key_of, swept))
    return Sweep(folder), [
        *(text for text in overrides if key_of(text) != "hydra.sweep.dir"),
        f"hydra.sweep.dir={render(folder)}",
        f"++hydra.job.env_set.{SWEPT_KEYS}={render(swept_keys)}",
    ]


def _search(config: DictConfig, overrides: Sequence[str]) -> "Search | None":
    """Returns the search that the config asks for, or None for a plain sweep."""
    if not is_search(config):
        return None
    try:
        has_optuna = int(version("optuna").partition(".")[0]) >= OLDEST_OPTUNA
    except PackageNotFoundError:
        has_optuna = False
    if not has_optuna:
        raise PolytaskError(
            f'A search needs Optuna {OLDEST_OPTUNA} or later, of the search extra. In a checkout: pip install ".[search]"'
        )
    from polytask.launch.search import Search

    return Search(config, [text for text in overrides if not is_hydra_key(key_of(text))])


def _all_jobs(choices: Sequence[list[str]], location: ConfigLocation) -> list[Settings]:
    """Returns the settings of the valid jobs, or none where the jobs are too many to check or not known yet."""
    jobs = []
    for combination in product(*choices) if math.prod(map(len, choices)) < CHECKED_JOBS else ():
        with suppress(PolytaskError):
            jobs.append(settings_of(composed(combination, location)))
    return jobs


def _first_valid_job(choices: Sequence[list[str]], location: ConfigLocation) -> DictConfig:
    """Composes the first valid job, so that one bad combination fails alone. A search's values are not checked."""
    errors: list[PolytaskError] = []
    for combination in islice(product(*filter(None, choices)), CHECKED_JOBS):
        config = composed(combination, location)
        try:
            if all(choices):
                settings_of(config)
            return config
        except PolytaskError as error:
            errors.append(error)
    tried_all = len(errors) < CHECKED_JOBS
    all_alike = len(set(map(str, errors))) == 1
    if tried_all or all_alike:
        raise errors[0]
    return config


def launch_sweep(overrides: Sequence[str], location: ConfigLocation, work: Work, quiet: bool = False) -> None:
    """Has the launcher call `work` for each job. With `quiet`, the caller reports the progress.

    A job's own failure is written to its error.txt. What is raised here is a launcher's.
    """
    cwd = Path.cwd()

    def job(config: DictConfig) -> float:
        return run_guarded(work, config, quiet, cwd)

    try:
        with hydra_app(location) as app:
            overrides = [*overrides, "hydra.mode=MULTIRUN"]
            config = app.config_loader.load_configuration(location.name, overrides, RunMode.MULTIRUN)
            if search := _search(config, overrides):
                search.run(app.config_loader, config, job)
            else:
                app.multirun(location.name, job, overrides)
    except (RuntimeError, OSError) as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        raise PolytaskError(
            f"The launcher failed: {' '.join(lines[:2]).rstrip('.')}. Jobs that were queued go on; "
            "repeat the command with the same folder to run what has not finished."
        ) from None
