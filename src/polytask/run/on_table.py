"""Takes a run on a table from top to bottom."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from polytask.columns.known import KNOWN, with_none_known
from polytask.core.devices import device_title
from polytask.core.errors import DataWarning
from polytask.core.interrupts import Interrupts
from polytask.core.ranks import RankInfo
from polytask.learners.fold_outputs import FoldOutputs
from polytask.learners.folds import Folds
from polytask.learners.job import Job
from polytask.learners.source import with_source
from polytask.lightning_api.module import MultiTaskModule
from polytask.predictor import Predictor, load
from polytask.predictor.columns import check_names
from polytask.predictor.storage import write_model
from polytask.rows.dataset import Predicted
from polytask.run.adjusting import adjusted, check_adjustable
from polytask.run.data import RunData, with_only_targets
from polytask.run.display import show_data, show_start
from polytask.run.fold_runs import FoldRuns
from polytask.run.job import Order
from polytask.run.reporting import write_report
from polytask.run.scoring import score_model
from polytask.run.state import Run, on_all_ranks
from polytask.run.world import World, world_for
from polytask.strategies import Traits
from polytask.tables.catalogue import has_own_files
from polytask.tables.monitor_checks import check_monitor
from polytask.trained.model import predicted_on, predictions_for


def train(run: Run) -> Predictor:
    """Prepares the data, trains, saves the model, loads it back, scores that, and writes the report."""
    order, path = run.order, run.folder.path

    # Find the learner, and the ranks that it trains on. With folds, each fold has its own.
    settings, source = with_source(order.settings)
    settings.require_foldable()
    learner = Folds() if settings.folds and not settings.learner.own_folds else settings.learner
    world = None if settings.fold_count else run.training.enter_context(world_for(settings.trainer))
    if world:
        world.put("job", order.model_dump(mode="json"))  # the other ranks take it from here: see worker.py
    rank = world.rank_info if world else RankInfo()
    device = learner.device(settings, rank)

    # Prepare the data.
    rows = RunData(order, settings, source, run.frames, world, run.training)
    data = rows.prepare()
    check_names(data.schema, settings.tune_thresholds, settings.combine)
    check_adjustable(settings, data)
    if not order.has_begun:  # a run that has begun goes on as it began
        check_monitor(settings.monitor, data, Traits.of(settings.strategy["name"]).needs_task_column)
    run.folder.start(data.fingerprint)
    show_data(run.tables, data, learner.folds_on(settings, data))

    # Train.
    run.start_logging()
    if not settings.fold_count:
        show_start(run.console, device_title(device), rank.ranks, settings.source)
    job = Job(
        settings,
        with_only_targets(data, order.targets) if order.targets else data,
        source,
        folder=order.path,
        resume=order.resume,
        started=run.started,
        prepare=rows.prepare,
        rounds=order.rounds,
        on_all_ranks=partial(on_all_ranks, world, settings, run.training),
        console=run.console,
        tracker=run.tracker,
        interrupts=run.interrupts,
        module_class=MultiTaskModule,
        callbacks=run.callbacks,
    )
    with FoldRuns.opened(run.executor, rows, data) as fold_runs:
        trained = learner.learn(replace(job, execute=fold_runs.execute))

    # Fit the calibration, the thresholds and the prediction intervals on held-out rows. A blend does so for its members.
    final, held_out = (trained.model, trained.held_out) if order.targets else adjusted(settings, trained, source)

    # Save the model and load it back, so that the scores are those of what a user will load.
    write_model(path / "model", final, with_backbones=not settings.is_fold)
    model = load(path / "model", final.device)

    # Score.
    test = trained.data.test
    held_out |= {"test": Predicted(test, predictions_for(model, with_none_known(test.rows.inputs)))}
    if KNOWN in final.metrics:
        held_out |= {f"test_{KNOWN}": predicted_on(model, test)}
    scores, metrics = score_model(model, held_out, path)
    model.metrics = metrics | trained.metrics | final.metrics
    if trained.data.unseen_ids:
        model.metrics["unseen_ids"] = trained.data.unseen_ids
    if settings.is_fold:
        FoldOutputs.of(held_out, model.schema, data).save(path)
    run.record_scores(model.metrics, scores)

    # Report.
    if run.has_report:
        write_report(path, final, trained.data)
    return model


def train_as_worker(order: Order, world: World, interrupts: Interrupts, frames: Mapping[str, Any] | None) -> Predictor:
    """Does the share of a rank other than 0. For a caller of `fit`, who has `frames`, it adjusts the model as rank 0 does."""
    settings, source = with_source(order.settings.model_copy(update={"importance": False}))
    settings.learner.device(settings, world.rank_info)  # a rank that lacks it says so before the others wait
    with ExitStack() as cleanup:
        rows = RunData(order, settings, source, {}, world, cleanup)
        data = rows.prepare()
        job = Job(
            settings,
            with_only_targets(data, order.targets) if order.targets else data,
            source,
            folder=order.path,
            resume=order.resume,
            prepare=rows.prepare,
            on_all_ranks=partial(on_all_ranks, world, settings, cleanup),
            interrupts=interrupts,
            module_class=MultiTaskModule,
        )
        trained = settings.learner.learn(job)
    return trained.model if frames is None else adjusted(settings, trained, source)[0]


def finished_model(run: Run, check_data: bool) -> Predictor:
    """Loads the model, which must not pass for one of other rows that were given. Files that are gone need no check."""
    settings = run.order.settings
    if check_data and (run.frames or has_own_files(settings.data)):
        with ExitStack() as cleanup, warnings.catch_warnings(action="ignore", category=DataWarning):
            data = RunData(run.order, *with_source(settings), run.frames, None, cleanup).prepare()
        run.folder.require_same_data(data.fingerprint)
    return load(run.folder.path, settings.scoring_device)
