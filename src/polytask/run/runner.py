"""One run, from top to bottom."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.devices import device_title
from polytask.core.errors import DataWarning
from polytask.core.files import write_json
from polytask.core.interrupts import Interrupts
from polytask.data.catalogue import has_own_files
from polytask.metrics.monitor_checks import check_monitor
from polytask.predictor import Predictor, load
from polytask.predictor.columns import check_names
from polytask.predictor.predictor import predicted_on
from polytask.predictor.storage import write_model
from polytask.run.adjusting import adjusted, check_adjustable
from polytask.run.data import prepare_data
from polytask.run.display import say, show_data, show_results, show_start
from polytask.run.explaining import column_metrics, with_background
from polytask.run.folder import RunFolder, locked
from polytask.run.job import Job
from polytask.run.reporting import write_report
from polytask.run.scoring import held_out_metrics, score_split
from polytask.run.training import train, training_device, with_source_architecture
from polytask.run.world import world_for
from polytask.strategies import Traits
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.loggers import Tracker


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

    Returns:
        The saved model, with its scores in `.metrics`.
    """
    frames, tracker, interrupts = frames or {}, Tracker(), Interrupts()
    folder = RunFolder(path, settings, resume)
    job = folder.job(prepared)

    with locked(path), interrupts.listening():
        if folder.is_finished():
            return _finished_model(folder, job, frames, console, check_finished_data)

        with folder.recording(tracker), ExitStack() as training:
            world = training.enter_context(world_for(settings.trainer))  # None on one device
            if world:
                world.put("job", job.model_dump(mode="json"))  # the other ranks take it from here: see worker.py
            job = with_source_architecture(job)
            device = training_device(job.settings, world)

            # Prepare the data.
            prepare = partial(prepare_data, job, frames, world, training)
            data = prepare()
            check_names(data.schema, settings.tune_thresholds)
            check_adjustable(settings, data.schema, data.val)
            if not folder.fingerprint:  # a run that has begun goes on as it began
                check_monitor(settings.monitor, data, Traits.of(settings.strategy["name"]).needs_task_column)
            folder.start(data)
            show_data(console, data)

            # Train.
            tracker.start(folder.record["settings"], path, folder.record["id"], partial(say, console))
            show_start(console, device_title(device), world.rank_info.ranks if world else 1, settings.strategy)
            trained = train(job, data, prepare, world, interrupts, tracker, console, callbacks)
            training.close()  # rank 0 does the rest alone

            # Fit the calibration, the thresholds and the prediction intervals on the validation rows.
            final, val = adjusted(settings, trained.final, trained.predicted_on(data.val))
            final = with_background(final, trained.data.train)

            # Save the model and load it back, so that the scores are those of what a user will load.
            write_model(path / "model", final)
            model = load(path / "model", final.device)

            # Score.
            held_out = {"val": val, "test": predicted_on(model, trained.data.test)}
            judged = "test" if data.test.rows.observed.any() else "val"
            scores = {name: score_split(model, rows, name, path, name == judged) for name, rows in held_out.items()}
            model.metrics = held_out_metrics(model, held_out, scores) | trained.metrics
            if settings.importance:
                model.metrics |= column_metrics(trained.validated, data.val, settings.seed, console)
            write_json(path / "metrics.json", model.metrics)

            # Report.
            for split, split_scores in scores.items():
                tracker.log_final(split, split_scores)
            tracker.keep_model(path)
            if report:
                folder.update()  # the report reads the warnings from run.json
                write_report(path, final, data)

    show_results(console, model.metrics)
    return model


def _finished_model(
    folder: RunFolder, job: Job, frames: Mapping[str, Any], console: Console, check_data: bool
) -> Predictor:
    """It must not pass for a model of other rows that were given. Files that are gone claim no such thing."""
    if check_data and (frames or has_own_files(job.settings.data)):
        with ExitStack() as cleanup, warnings.catch_warnings(action="ignore", category=DataWarning):
            folder.require_same_data(prepare_data(job, frames, None, cleanup))
    say(console, "This run has finished. A higher trainer.max_epochs would train it on.")
    model = load(folder.path, "cpu" if job.settings.trainer["accelerator"] == "cpu" else "auto")
    show_results(console, model.metrics)
    return model
