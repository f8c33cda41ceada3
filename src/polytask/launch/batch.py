"""Getting planned runs done through Hydra's launchers. Folds and comparisons are such runs."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, root_of
from polytask.config.composing import as_overrides, composed, with_file
from polytask.config.settings import Settings
from polytask.config.stored import as_assignments
from polytask.core.errors import PolytaskError
from polytask.core.registry import import_plugins
from polytask.launch.cluster import require_launcher
from polytask.launch.jobs import run_or_resume
from polytask.launch.multirun import launch_sweep
from polytask.run.cross_validation import Executor
from polytask.run.display import say
from polytask.run.folder import has_finished, job_error, read_record
from polytask.run.job import PlannedRun


@dataclass(frozen=True)
class Launcher:
    """The launcher that the user's settings choose, with its own."""

    given: Assignments
    location: ConfigLocation

    @cached_property
    def _settings(self) -> Assignments:
        """What a launcher may read: Hydra's keys, the trainer's, the experiment and the user's own groups."""
        unread = Settings.model_fields.keys() - {"trainer"}
        return {key: each for key, each in with_file(self.given, self.location).items() if root_of(key) not in unread}

    def starts_processes(self) -> bool:
        """It is an error if the launcher cannot work here."""
        config = composed(as_overrides(self._settings, self.location), self.location)
        require_launcher(config)
        return bool(config.hydra.runtime.choices["hydra/launcher"] != "basic")

    def for_folds(self, settings: Settings) -> Executor | None:
        """None where the folds, if there are any, take turns in this process."""
        if not settings.fold_count:
            return None
        trainer = {key: each for key, each in as_assignments(settings, Path()).items() if root_of(key) == "trainer"}
        launcher = replace(self, given=trainer | self.given)  # a run that resumes has not been given its trainer again
        return launcher.run_all if launcher.starts_processes() else None

    def try_all(self, folder: Path, runs: Mapping[str, PlannedRun], console: Console) -> None:
        """Each run that has not finished, in the subfolder of its name. One that fails leaves an error.txt there."""
        left = {name: each for name, each in runs.items() if not _is_done(folder / name, each.settings)}
        if not left:
            return
        for name in left:
            (folder / name / "error.txt").unlink(missing_ok=True)
        sweep: Assignments = {"hydra.sweep.dir": [folder], "planned": list(left)}
        overrides = [*as_overrides(self._settings | sweep, self.location), "hydra.sweep.subdir=${planned}"]
        # Settings travel as JSON, since a job must import their plugins before it can check them.
        sent = {name: (each.settings.model_dump(mode="json"), *each[1:]) for name, each in left.items()}
        with _progress([folder / name for name in runs], console):
            launch_sweep(overrides, self.location, partial(_work, sent), quiet=True)

    def run_all(self, folder: Path, runs: Mapping[str, PlannedRun], console: Console) -> None:
        """Likewise, and it is an error if one fails."""
        self.try_all(folder, runs, console)
        for name in (name for name in runs if status_of(folder / name) != "finished"):
            raise PolytaskError(
                f"The run in {folder / name} failed: {job_error(folder / name) or 'it did not finish.'}"
            )


def _work(runs: Mapping[str, Any], config: DictConfig, path: Path, console: Console) -> float | None:
    values, *rest = runs[config.planned]
    import_plugins(values["plugins"])
    return run_or_resume(PlannedRun(Settings.checked(values), *rest), path, console, path.parent.parent.name)


def status_of(run: Path) -> str:
    if (run / "error.txt").exists():
        return "failed"
    with suppress(PolytaskError):
        return str(read_record(run)["status"])
    return "waiting"


def _is_done(run: Path, settings: Settings) -> bool:
    return status_of(run) != "failed" and has_finished(run, settings)


@contextmanager
def _progress(runs: Sequence[Path], console: Console) -> Iterator[None]:
    """Watches the folders, since the runs may be on other machines. Off a terminal, a line per run."""
    console = Console(file=sys.stdout, highlight=False, quiet=console.quiet)
    columns = (BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stderr=False)
    task = bar.add_task("", total=len(runs))
    ended: set[Path] = set()
    stop = threading.Event()

    def refresh() -> None:
        states = {run: status_of(run) for run in runs if run not in ended}
        for run in (run for run, state in states.items() if state in ("finished", "failed")):
            ended.add(run)
            if not console.is_terminal:
                say(console, f"{len(ended)}/{len(runs)}  {run.name} {states[run]}")
        running = [run.name for run, state in states.items() if state == "running"]
        bar.update(task, completed=len(ended), description=", ".join(running[:3]))

    def watch() -> None:
        while not stop.wait(0.5):
            refresh()

    watcher = threading.Thread(target=watch, daemon=True)
    with bar:
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
            refresh()
