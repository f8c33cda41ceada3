"""Runs a search: Optuna proposes the values, and Hydra's launcher runs them as the jobs of a sweep.

The sweep's folder is the record. A restart hands its jobs to the launcher again, which skips the finished ones, and
tells Optuna their scores. So it needs no database, and a search goes on under another version of Optuna.
Hydra's own plugin for Optuna is not used, since it needs a very old Optuna.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any, Literal

import optuna
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from polytask.config.app import config_errors
from polytask.core.errors import PolytaskError, first_line
from polytask.core.files import atomic
from polytask.core.process import quiet
from polytask.core.seeds import derive
from polytask.core.settings import Count, Record, checked
from polytask.launch.search_space import Params, SearchSpace
from polytask.launch.sweep import Sweep

MOST_REPEATS = 50  # proposals in a row that have been tried, after which the ranges count as used up


class SearchSettings(Record):
    """Holds the keys under `hydra.sweeper`."""

    sampler: dict[str, Any]
    direction: Literal["maximize"]
    n_trials: Count
    n_jobs: Count
    storage: str | None
    study_name: str | int | None
    params: dict[str, Any]


class Callbacks:
    """Passes events on to the entries of `hydra.callbacks`, which Hydra does only for the sweepers among its plugins."""

    def __init__(self, config: DictConfig) -> None:
        self._callbacks = [instantiate(entry) for entry in config.hydra.callbacks.values()]

    def notify(self, event: str, **arguments: Any) -> None:
        for callback in reversed(self._callbacks) if event.endswith("_end") else self._callbacks:
            try:
                getattr(callback, event)(**arguments)
            except Exception as error:  # as in any other sweep, it does not stop the jobs
                warnings.warn(f"Callback {type(callback).__name__}.{event} raised {error!r}", stacklevel=1)

    on_job_start = partialmethod(notify, "on_job_start")
    on_job_end = partialmethod(notify, "on_job_end")


class Search:
    """Asks Optuna for values and tells it their scores. Making one checks its settings and writes nothing."""

    def __init__(self, config: DictConfig, overrides: Sequence[str]) -> None:
        """Takes the jobs' overrides, which may replace the ranges in the config."""
        with config_errors():
            values = OmegaConf.to_container(config.hydra.sweeper, resolve=True)
            self.settings = checked(SearchSettings, values, "hydra.sweeper")
            self.space = SearchSpace([*(f"{key}={text}" for key, text in self.settings.params.items()), *overrides])
        self._sampler(0)

    def run(self, loader: ConfigLoader, config: DictConfig, job: Callable[[DictConfig], float]) -> None:
        callbacks: Any = Callbacks(config)
        config_name = config.hydra.job.config_name
        callbacks.notify("on_multirun_start", config=config, config_name=config_name)
        launcher = Plugins.instance().instantiate_launcher(HydraContext(loader, callbacks), job, config)
        self._folder = Path(config.hydra.sweep.dir)
        self._open_study()
        tried, scores = self._earlier_trials(), list[float]()
        while batch := self._next_batch(tried, scores):
            ended = launcher.launch(list(map(self.space.overrides_for, batch)), initial_job_idx=len(scores))
            for params, result in zip(batch, ended, strict=True):
                scores.append(float(result.return_value))
                self._tell(params, scores[-1])
            self._write_best(tried, scores)
        callbacks.notify("on_multirun_end", config=config, config_name=config_name)

    def _next_batch(self, tried: list[Params], scores: list[float]) -> list[Params]:
        """Returns the next trials to run, earlier ones first. New ones are added to `tried`."""
        if len(tried) == len(scores):
            for _ in range(min(self.settings.n_jobs, self.settings.n_trials - len(tried))):
                if params := self._ask(tried, scores):
                    tried.append(params)
        return tried[len(scores) : len(scores) + self.settings.n_jobs]

    def _sampler(self, trials: int) -> Any:
        """Builds the sampler, seeded by the number of trials, so that a restart does not propose the first again."""
        seed = self.settings.sampler.get("seed")
        with config_errors(), _quietly():
            return instantiate(self.settings.sampler | ({} if seed is None else {"seed": derive(seed, trials) % 2**31}))

    def _open_study(self) -> None:
        name, storage = str(self.settings.study_name or self._folder), self.settings.storage
        with _study_errors():
            self._study = optuna.create_study(
                storage=storage, study_name=name, direction="maximize", load_if_exists=True
            )
        if self._study.directions != [optuna.study.StudyDirection.MAXIMIZE]:
            raise PolytaskError(
                f"The study {name!r} does not maximise one score. Set another hydra.sweeper.study_name."
            )

    def _earlier_trials(self) -> list[Params]:
        """Returns the values of the folder's jobs, and those that were proposed for it and never started."""
        proposed = [trial.params for trial in self._trials() if trial.user_attrs.get("sweep") == str(self._folder)]
        earlier: list[Params] = []
        for texts in (*Sweep(self._folder).overrides_in_order(), *proposed):
            if (params := self.space.params_in(texts)) and params not in earlier:
                earlier.append(params)
        return earlier

    def _trials(self) -> list[optuna.trial.FrozenTrial]:
        with _study_errors():
            return self._study.get_trials(deepcopy=False)

    def _ask(self, tried: list[Params], scores: list[float]) -> Params | None:
        """Returns values that have not been tried, if the sampler finds any."""
        for _ in range(MOST_REPEATS):
            self._study.sampler = self._sampler(len(self._trials()))
            with _study_errors():
                trial = self._study.ask(self.space.distributions)
                if trial.params not in tried:
                    trial.set_user_attr("sweep", str(self._folder))
                    return trial.params
                if (number := tried.index(trial.params)) < len(scores):
                    self._study.tell(trial, scores[number])
                else:
                    self._study.tell(trial, state=TrialState.FAIL)
        return None

    def _tell(self, params: Params, score: float) -> None:
        """Tells the study a trial's score, which is -inf for a job that failed."""
        alike = [trial for trial in self._trials() if trial.params == params]
        waiting = [trial for trial in alike if trial.state == TrialState.RUNNING]
        with _study_errors():
            if waiting:
                self._study.tell(waiting[0].number, score, skip_if_finished=True)
            elif not any(trial.value == score for trial in alike):
                self._study.add_trial(
                    optuna.create_trial(params=params, distributions=self.space.distributions, value=score)
                )

    def _write_best(self, tried: list[Params], scores: list[float]) -> None:
        if (best := max(scores)) > -math.inf:
            results = {"name": "optuna", "best_params": tried[scores.index(best)], "best_value": best}
            with atomic(self._folder / "optimization_results.yaml") as scratch:
                scratch.write_text(yaml.safe_dump(results, sort_keys=False), "utf-8")


@contextmanager
def _quietly() -> Iterator[None]:
    with quiet("optuna"), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _study_errors() -> Iterator[None]:
    try:
        with _quietly():
            yield
    except (SQLAlchemyError, optuna.exceptions.OptunaError, ImportError, RuntimeError, ValueError) as error:
        raise PolytaskError(
            f"Optuna cannot use the study: {first_line(error)}. Check hydra.sweeper.storage, such as sqlite:///study.db. "
            "If a list of choices has changed, set another hydra.sweeper.study_name."
        ) from None
