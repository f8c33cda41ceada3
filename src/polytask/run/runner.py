"""One run, from top to bottom."""

import shutil
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, cast

from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.devices import device_title
from polytask.core.errors import DataWarning, unshown_warnings
from polytask.core.files import write_json
from polytask.core.interrupts import Interrupts
from polytask.core.process import within_cpu_quota
from polytask.core.ranks import RankInfo
from polytask.learners.fold_outputs import FoldOutputs
from polytask.learners.folds import Folds
from polytask.learners.job import FoldRun, Job, Pace
from polytask.learners.source import with_source
from polytask.lightning_api.module import MultiTaskModule
from polytask.predictor import Predictor, load
from polytask.predictor.columns import check_names
from polytask.predictor.storage import write_model
from polytask.run.adjusting import adjusted, check_adjustable
from polytask.run.data import RunData, with_only_targets
from polytask.run.display import say, show_data, show_results, show_start
from polytask.run.executor import Executor, Launch
from polytask.run.folder import RunFolder, has_trained, is_finished, locked
from polytask.run.job import Order, PlannedRun
from polytask.run.reporting import write_report
from polytask.run.scoring import score_model
from polytask.run.world import World, world_for
from polytask.strategies import Traits
from polytask.tables.catalogue import has_own_files
from polytask.tables.monitor_checks import check_monitor
from polytask.trained.model import predicted_on
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import on_gpus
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
    targets: tuple[str, ...] = (),
    check_finished_data: bool = False,
    execute: Launch | None = None,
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
        targets: The targets to learn, for a member of a blend. The others still decide how the rows are split.
        check_finished_data: Refuse changed data even if the run has finished, and so needs none.
        execute: The launcher for the runs of the folds, if the user names one.

    Returns:
        The saved model, with its scores in `.metrics`.
    """
    frames, callbacks = frames or {}, callbacks or CallbackObjects()
    tracker, interrupts, started = Tracker(), Interrupts(), time.monotonic()
    folder = RunFolder(path, settings, resume)
    order = folder.order(prepared)
    tables = Console(quiet=True) if settings.is_fold else console  # the run with folds shows them once

    with locked(path), interrupts.listening():
        if is_finished(folder.record, folder.settings):
            return _finished_model(folder, order, frames, tables, check_finished_data)

        with folder.recording(tracker), ExitStack() as training:
            # Find the learner, and the ranks that it trains on. With folds, each fold has its own.
            settings, source = with_source(order.settings)
            settings.require_foldable()
            learner = Folds() if settings.folds and not settings.learner.own_folds else settings.learner
            world = None if settings.fold_count else training.enter_context(world_for(settings.trainer))
            if world:
                world.put("job", order.model_dump(mode="json"))  # the other ranks take it from here: see worker.py
            rank = world.rank_info if world else RankInfo()
            device = learner.device(settings, rank)

            # Prepare the data.
            rows = RunData(order, settings, source, frames, world, training)
            data = rows.prepare()
            check_names(data.schema, settings.tune_thresholds, settings.combine)
            check_adjustable(settings, data)
            if not order.has_begun:  # a run that has begun goes on as it began
                check_monitor(settings.monitor, data, Traits.of(settings.strategy["name"]).needs_task_column)
            folder.start(data)
            show_data(tables, data, learner.folds_on(settings, data))

            # Train.
            tracker.start(folder.record["settings"], path, folder.record["id"], partial(say, console))
            if not settings.fold_count:
                show_start(console, device_title(device), rank.ranks, settings.source)
            executor = Executor(order.path / "folds", partial(run_planned, callbacks=callbacks), console, execute)
            job = Job(
                settings,
                with_only_targets(data, targets) if targets else data,
                source,
                folder=order.path,
                resume=resume,
                started=started,
                prepare=rows.prepare,
                execute=partial(_run_folds, executor, rows),
                on_all_ranks=partial(on_all_ranks, world, settings, training),
                console=console,
                tracker=tracker,
                interrupts=interrupts,
                module_class=MultiTaskModule,
                callbacks=callbacks,
            )
            trained = learner.learn(job)

            # Fit the calibration, the thresholds and the prediction intervals on held-out rows.
            final, held_out = adjusted(settings, trained, source)

            # Save the model and load it back, so that the scores are those of what a user will load.
            write_model(path / "model", final, with_backbones=not settings.is_fold)
            model = load(path / "model", final.device)

            # Score.
            held_out |= {"test": predicted_on(model, trained.data.test)}
            scores, metrics = score_model(model, held_out, path)
            model.metrics = metrics | trained.metrics
            if trained.data.unseen_ids:
                model.metrics["unseen_ids"] = trained.data.unseen_ids
            if settings.is_fold:
                FoldOutputs.of(held_out, model.schema, data).save(path)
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
    """Trains, goes on, or finds the run finished."""
    return run(path=path, console=console, callbacks=callbacks, resume=has_trained(path), **planned._asdict())


@contextmanager
def on_all_ranks(world: World | None, settings: Settings, training: ExitStack) -> Iterator[None]:
    """Connects the ranks for the training, and lets them and the scratch files go after it."""
    with world.process_group(on_gpus(settings.trainer)) if world else nullcontext():
        yield
    training.close()


def _run_folds(executor: Executor, rows: RunData, runs: Mapping[str, FoldRun], pace: Pace | None) -> None:
    """Hands a learner's runs to the executor. Where several have the same fold, its rows are prepared once."""
    by_fold = {run.fold: run.settings.data for run in runs.values()}
    scratch, prepared = executor.folder / ".prepared", rows.order.prepared
    try:
        if not prepared and len(by_fold) < len(runs):
            prepared = scratch
            with unshown_warnings():
                for fold, table in by_fold.items():
                    rows.prepare_fold(fold, table, prepared / fold)
        frames = None if prepared == scratch else rows.frames
        planned = {
            name: PlannedRun(cast(Settings, run.settings), frames, prepared and prepared / run.fold, False, run.targets)
            for name, run in runs.items()
        }
        if pace:
            executor.try_all(planned, pace)
        else:
            executor.run_all(planned)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _finished_model(
    folder: RunFolder, order: Order, frames: Mapping[str, Any], console: Console, check_data: bool
) -> Predictor:
    """Loads the model, which must not pass for one of other rows that were given. Files that are gone need no check."""
    settings = order.settings
    if check_data and (frames or has_own_files(settings.data)):
        with ExitStack() as cleanup, warnings.catch_warnings(action="ignore", category=DataWarning):
            folder.require_same_data(RunData(order, *with_source(settings), frames, None, cleanup).prepare())
    has_epochs = "trainer" not in settings.learner.unread_settings()
    say(console, "This run has finished." + " A higher trainer.max_epochs would train it on." * has_epochs)
    model = load(folder.path, settings.scoring_device)
    show_results(console, model.metrics)
    return model
