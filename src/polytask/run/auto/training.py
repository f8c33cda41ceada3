"""Planning the runs of `model=auto`, and having them done."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, unshown_warnings
from polytask.run.auto.budget import TRAINING_SHARE, Clock, Scheduler, within
from polytask.run.auto.portfolio import named_models, portfolio_for
from polytask.run.auto.workers import TrainRun, pool_of, worker_count
from polytask.run.cross_validation import Executor
from polytask.run.data import backbone_device, prepare_for_many
from polytask.run.folder import has_finished, job_error
from polytask.run.folds import FoldPlan, require_averageable
from polytask.run.job import Job, PlannedRun
from polytask.tables.dataset import TableDataset

HOLDOUT_FROM = 50_000  # labelled rows
HOLDOUT_FOLDS = 10  # of which a random holdout is one

Members = dict[str, dict[str, PlannedRun]]  # each one's runs, by their folder's name


def uses_holdout(settings: Settings, data: TableDataset) -> bool:
    """A large table has one holdout in place of folds, unless `folds` is set."""
    return not settings.folds and data.labelled_rows >= HOLDOUT_FROM


def train_members(
    job: Job,
    data: TableDataset,
    frames: Mapping[str, Any],
    clock: Clock,
    train_run: TrainRun,
    execute: Executor | None,
    console: Console,
) -> tuple[dict[str, FoldPlan], dict[str, str]]:
    """The members whose runs have all finished, and why each of the others was left out."""
    require_averageable(data.schema.targets)
    settings, folder = job.settings, job.path / "folds"
    names, left_out = (settings.model["portfolio"], {}) if settings.model["portfolio"] else portfolio_for(data)
    models = named_models(names, data.transform.conventions.rules)
    plans = {name: _plan(settings, data, model, f"{name}-") for name, model in models.items()}
    try:
        members = _with_prepared_data(plans, frames, folder / ".prepared")
        if execute:
            left_out |= _as_jobs(members, folder, settings.model["seconds"], execute, console)
        else:
            workers = worker_count(settings, data, models)
            with pool_of(workers) as pool:
                scheduler = Scheduler(folder, train_run, pool, workers, clock, settings.model["seconds"], console)
                left_out |= scheduler.train(members)
    finally:
        shutil.rmtree(folder / ".prepared", ignore_errors=True)
    clock.file.unlink(missing_ok=True)  # a finished run that is trained on gets the whole budget again
    if not plans.keys() - left_out.keys():
        name = next(iter(plans))
        raise PolytaskError(f"None of the models could be trained. Of {name}: {left_out[name]}")
    return {name: plan for name, plan in plans.items() if name not in left_out}, left_out


def _plan(settings: Settings, data: TableDataset, model: dict[str, Any], prefix: str) -> FoldPlan:
    own = settings.model_copy(update={"model": model, "folds": settings.fold_count})
    if not uses_holdout(settings, data):
        return FoldPlan.of(own, prefix)
    if settings.data["split"]["by"] == "random":
        own = own.model_copy(update={"folds": HOLDOUT_FOLDS})
    return FoldPlan.of(own, prefix, first=own.folds)


def _with_prepared_data(plans: Mapping[str, FoldPlan], frames: Mapping[str, Any], folder: Path) -> Members:
    """Every member has the same folds, whose rows are prepared once."""
    with unshown_warnings():
        for at, fold in enumerate(next(iter(plans.values())).runs.values()):
            prepare_for_many(folder / str(at), fold.data, frames, backbone_device(fold))
    return {
        name: {
            run: PlannedRun(settings, prepared=folder / str(at), report=False)
            for at, (run, settings) in enumerate(plan.runs.items())
        }
        for name, plan in plans.items()
    }


def _as_jobs(members: Members, folder: Path, budget: float, execute: Executor, console: Console) -> dict[str, str]:
    """A launcher gets all runs at once, and the budget holds for each. Returns why each member failed, if it did."""
    runs = {
        run: planned._replace(settings=within(planned.settings, TRAINING_SHARE * budget))
        for own in members.values()
        for run, planned in own.items()
    }
    try:
        execute(folder, runs, console)
    except PolytaskError as error:
        return {
            name: job_error(folder / run) or str(error)
            for name, own in members.items()
            for run, planned in own.items()
            if not has_finished(folder / run, planned.settings)
        }
    return {}
