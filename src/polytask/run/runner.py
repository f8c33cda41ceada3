"""One run, from top to bottom."""

import time
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.models import is_blend, is_network
from polytask.config.settings import Settings
from polytask.core.devices import CPU, device_title
from polytask.core.errors import DataWarning, unshown_warnings
from polytask.core.files import write_json
from polytask.core.interrupts import Interrupts
from polytask.core.process import within_cpu_quota
from polytask.predictor import Predictor, load
from polytask.predictor.columns import check_names
from polytask.predictor.storage import write_model
from polytask.run.adjusting import adjusted, check_adjustable
from polytask.run.auto.blending import blend
from polytask.run.auto.budget import Clock
from polytask.run.auto.training import train_members, uses_holdout
from polytask.run.cross_validation import Executor, cross_validate
from polytask.run.data import prepare_data
from polytask.run.display import say, show_data, show_results, show_start
from polytask.run.folder import RunFolder, has_trained, locked
from polytask.run.folds import FoldOutputs, is_fold
from polytask.run.job import Job, PlannedRun
from polytask.run.reporting import write_report
from polytask.run.scoring import score_model
from polytask.run.training import train, training_device, with_source_architecture
from polytask.run.world import world_for
from polytask.strategies import Traits
from polytask.tables.catalogue import has_own_files
from polytask.tables.monitor_checks import check_monitor
from polytask.trained.model import predicted_on
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.loggers import Tracker


@within_cpu_quota()
def run(
    settings: Settings,
    path: Path,
    console: Console,
    frames: Mapping[str, Any] | None = None,
    *,
    callbacks: CallbackObjects | None = None,
    resume: bool = False,
    prepared: Path | None = None,
    report: bool = True,
    check_finished_data: bool = False,
    execute: Executor | None = None,
) -> Predictor:
    """Prepare the data, train, save the model, load it back, score that, and write the report.

    Args:
        settings: What to train.
        path: The run folder.
        console: Where progress and results are printed.
        frames: Tables in memory, by the `data.` key that they stand in for, such as `path`.
        callbacks: Lightning callbacks as objects, beside those of the settings.
        resume: Continue the run that the folder holds.
        prepared: A folder with data that is prepared already, where several runs share it.
        report: Write report.html and learned/.
        check_finished_data: Refuse changed data even if the run has finished, and so needs none.
        execute: Gets the runs of the folds done. By default they take turns in this process.

    Returns:
        The saved model, with its scores in `.metrics`.
    """
    frames, tracker, interrupts, started = frames or {}, Tracker(), Interrupts(), time.monotonic()
    folder = RunFolder(path, settings, resume)
    job = folder.job(prepared)
    settings = job.settings
    tables = Console(quiet=True) if is_fold(settings) else console  # the run with folds shows them once

    with locked(path), interrupts.listening():
        if folder.is_finished():
            return _finished_model(folder, job, frames, tables, check_finished_data)

        with folder.recording(tracker), ExitStack() as training:
            # None on one device. Each fold has its own.
            world = None if settings.fold_count else training.enter_context(world_for(settings.trainer))
            if world:
                world.put("job", job.model_dump(mode="json"))  # the other ranks take it from here: see worker.py
            job = with_source_architecture(job)
            device = CPU if settings.fold_count else training_device(job.settings, world)

            # Prepare the data.
            prepare = partial(prepare_data, job, frames, world, training)
            data = prepare()
            check_names(data.schema, settings.tune_thresholds, job.settings.combine)
            check_adjustable(settings, data)
            if not folder.fingerprint:  # a run that has begun goes on as it began
                check_monitor(settings.monitor, data, Traits.of(settings.strategy["name"]).needs_task_column)
            folder.start(data)
            show_data(tables, data, 0 if uses_holdout(settings, data) else settings.fold_count)

            # Train.
            tracker.start(folder.record["settings"], path, folder.record["id"], partial(say, console))
            if is_blend(settings.model["name"]):
                clock = Clock(path, started)
                members, left_out = train_members(job, data, frames, clock, run_planned, execute, console)
                trained = blend(job, data, prepare, members, left_out)
            elif settings.folds:
                execute = execute or partial(_in_turn, callbacks=callbacks)
                trained = cross_validate(job, data, prepare, frames, execute, console)
            else:
                show_start(console, device_title(device), world.rank_info.ranks if world else 1, settings.source)
                fits = train(job, data, prepare, world, interrupts, tracker, console, callbacks)
                training.close()  # rank 0 does the rest alone
                trained = fits.trained(data, settings, console)

            # Fit the calibration, the thresholds and the prediction intervals on held-out rows.
            final, held_out = adjusted(job, trained.model, trained.data.train, trained.held_out)

            # Save the model and load it back, so that the scores are those of what a user will load.
            write_model(path / "model", final, with_backbones=not is_fold(settings))
            model = load(path / "model", final.device)

            # Score.
            held_out |= {"test": predicted_on(model, trained.data.test)}
            scores, metrics = score_model(model, held_out, path)
            model.metrics = metrics | trained.metrics
            if trained.data.unseen_ids:
                model.metrics["unseen_ids"] = trained.data.unseen_ids
            if is_fold(settings):
                FoldOutputs.of(held_out, data).save(path)
            write_json(path / "metrics.json", model.metrics)

            # Report.
            for split, split_scores in scores.items():
                tracker.log_final(split, split_scores)
            tracker.keep_model(path)
            if report:
                folder.update()  # the report reads the warnings from run.json
                write_report(path, final, trained.data)

    show_results(tables, model.metrics)
    return model


def run_planned(
    planned: PlannedRun, path: Path, console: Console, callbacks: CallbackObjects | None = None
) -> Predictor:
    """Train, go on, or find the run finished."""
    settings, frames, prepared, report = planned
    resume = has_trained(path)
    return run(settings, path, console, frames, callbacks=callbacks, resume=resume, prepared=prepared, report=report)


def _in_turn(folder: Path, runs: Mapping[str, PlannedRun], console: Console, callbacks: CallbackObjects | None) -> None:
    for number, (name, planned) in enumerate(runs.items(), 1):
        say(console, f"Run {number} of {len(runs)}: folds/{name}")
        with unshown_warnings():  # they are in its run.json, and the run with folds warns about the whole table
            run_planned(planned, folder / name, console, callbacks)


def _finished_model(
    folder: RunFolder, job: Job, frames: Mapping[str, Any], console: Console, check_data: bool
) -> Predictor:
    """It must not pass for a model of other rows that were given. Files that are gone claim no such thing."""
    if check_data and (frames or has_own_files(job.settings.data)):
        with ExitStack() as cleanup, warnings.catch_warnings(action="ignore", category=DataWarning):
            folder.require_same_data(prepare_data(job, frames, None, cleanup))
    has_epochs = is_network(job.settings.model["name"])
    say(console, "This run has finished." + " A higher trainer.max_epochs would train it on." * has_epochs)
    model = load(folder.path, job.settings.scoring_device)
    show_results(console, model.metrics)
    return model
