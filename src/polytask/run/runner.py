"""Does one run in its folder. on_table.py and on_loaders.py have its steps, from top to bottom."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.settings import Settings
from polytask.core.process import within_cpu_quota
from polytask.run import on_loaders, on_table
from polytask.run.display import say, show_results
from polytask.run.executor import Executor, Launch
from polytask.run.folder import RunFolder, has_trained, is_finished, locked
from polytask.run.job import PlannedRun
from polytask.run.state import Run
from polytask.training.callbacks.given import CallbackObjects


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
    rounds: tuple[int, ...] = (),
    check_finished_data: bool = False,
    execute: Launch | None = None,
) -> Any:
    """Prepare the data, train, save the model, load it back, score that, and write the report.

    Args:
        settings: What to train.
        path: The run folder.
        console: Where progress and results are printed.
        frames: Tables in memory, by the `data.` key that they stand in for, such as `path`. For a run on loaders, its
            `loaders`, `backbone` and `tasks`.
        callbacks: Lightning callbacks as objects, beside those of the settings.
        resume: Continue the run that the folder holds.
        prepared: A folder with data that is prepared already, where several runs share it.
        report: Write report.html and learned/.
        targets: The targets to learn, for a member of a blend or a baseline. The others still decide how the rows are split.
        rounds: The epochs or boosting rounds of a blend's refitted member, which has no rows to stop on.
        check_finished_data: Refuse changed data even if the run has finished, and so needs none.
        execute: The launcher for the runs of the folds, if the user names one.

    Returns:
        The saved model, with its scores in `.metrics`.
    """
    folder, callbacks = RunFolder(path, settings, resume), callbacks or CallbackObjects()
    executor = Executor(path.absolute() / "folds", partial(run_planned, callbacks=callbacks), console, execute)
    this = Run(folder, folder.order(prepared, targets, rounds), frames or {}, console, callbacks, executor, report)
    on_data = on_loaders if settings.on_loaders else on_table
    with locked(path), this.interrupts.listening():
        if is_finished(folder.record, folder.settings):
            model = on_data.finished_model(this, check_finished_data)
            has_epochs = "trainer" not in settings.learner.unread_settings()
            say(this.tables, "This run has finished." + " A higher trainer.max_epochs would train it on." * has_epochs)
        else:
            with folder.recording(this.tracker), this.training:
                model = on_data.train(this)
    show_results(this.tables, model.metrics)
    return model


def run_planned(planned: PlannedRun, path: Path, console: Console, callbacks: CallbackObjects | None = None) -> Any:
    """Trains, goes on, or finds the run finished."""
    return run(path=path, console=console, callbacks=callbacks, resume=has_trained(path), **planned._asdict())
