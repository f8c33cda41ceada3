"""Gets the many runs of folds, blends and comparisons done: in this process, in a few others, or by a launcher."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, plain_warnings, unshown_warnings
from polytask.core.registry import import_plugins
from polytask.learners.job import Ended, Pace
from polytask.predictor import Predictor
from polytask.run.display import say
from polytask.run.folder import has_finished, job_error, make_folder, record_error, status_of
from polytask.run.job import PlannedRun
from polytask.run.processes import InOtherProcesses

Train = Callable[[PlannedRun, Path, Console], Predictor]
# Has a Hydra launcher try each run in the subfolder of its name. One that fails leaves an error.txt there.
Launch = Callable[[Path, Mapping[str, PlannedRun]], None]


@dataclass(frozen=True)
class Executor:
    """Does the runs that have not finished, each in the subfolder of its name."""

    folder: Path
    train: Train
    console: Console
    launch: Launch | None = None
    pool: Callable[[int], futures.Executor] | None = None  # gives one with so many workers, which outlasts the call

    def run_all(self, runs: Mapping[str, PlannedRun]) -> None:
        """Raises the first failure. Without a launcher, the runs print their progress."""
        if self.launch:
            self.try_all(runs)
            if failed := [self.folder / name for name in runs if status_of(self.folder / name) != "finished"]:
                raise PolytaskError(f"The run in {failed[0]} failed: {job_error(failed[0]) or 'it did not finish.'}")
            return
        to_do = self._unfinished(runs)
        for number, name in enumerate(runs, 1):
            if name in to_do:
                say(self.console, f"Run {number} of {len(runs)}: {self.folder.name}/{name}")
                with unshown_warnings():  # they are in its run.json, and the whole run warns about the whole table
                    self.train(runs[name], self.folder / name, self.console)

    def try_all(self, runs: Mapping[str, PlannedRun], pace: Pace | None = None) -> None:
        """Goes on after a failure. Each run prints to its train.log, and one that fails leaves an error.txt."""
        if not (to_do := self._unfinished(runs)):
            return
        pace_prints_progress = pace and not self.launch
        with nullcontext() if pace_prints_progress else _progress([self.folder / name for name in runs], self.console):
            if not self.launch:
                self._in_pool(to_do, pace or Pace())
            elif pace:
                self._queue(self.launch, to_do, pace)
            else:
                self.launch(self.folder, to_do)

    def _unfinished(self, runs: Mapping[str, PlannedRun]) -> dict[str, PlannedRun]:
        for name in runs:
            (self.folder / name / "error.txt").unlink(missing_ok=True)
        return {name: run for name, run in runs.items() if not has_finished(self.folder / name, run.settings)}

    def _in_pool(self, runs: Mapping[str, PlannedRun], pace: Pace) -> None:
        going: dict[futures.Future[Ended], str] = {}

        def wait_until_at_most(count: int) -> None:
            while len(going) > count:
                for future in futures.wait(going, return_when=futures.FIRST_COMPLETED).done:
                    try:
                        ended = future.result()
                    except PolytaskError as error:  # its process has died
                        ended = Ended(0, error=str(error))
                    pace.record(going.pop(future), ended)

        with nullcontext(self.pool(pace.workers)) if self.pool else pool_of(pace.workers) as pool:
            for name, seconds in pace.schedule(runs):
                run = packed(_within(runs[name], seconds))
                going[pool.submit(_attempt, self.train, run, self.folder / name)] = name
                wait_until_at_most(pace.workers - 1)
            wait_until_at_most(0)

    def _queue(self, launch: Launch, runs: Mapping[str, PlannedRun], pace: Pace) -> None:
        """Gives a launcher all runs at once. Its own failure costs only those that did not finish."""
        failure = "It did not finish."
        try:
            launch(self.folder, {name: _within(run, pace.queued_seconds) for name, run in runs.items()})
        except PolytaskError as error:
            failure = str(error)
        for name, run in runs.items():
            if not has_finished(self.folder / name, run.settings):
                pace.record(name, Ended(0, error=job_error(self.folder / name) or failure))


def _within(run: PlannedRun, seconds: float | None) -> PlannedRun:
    return run._replace(settings=run.settings.learner.within(run.settings, seconds)) if seconds else run


def packed(run: PlannedRun) -> tuple[Any, ...]:
    """Turns the settings into JSON, since another process must import their plugins before it can check them."""
    return run.settings.model_dump(mode="json"), *run[1:]


def unpacked(run: tuple[Any, ...]) -> PlannedRun:
    values, *rest = run
    import_plugins(values["plugins"])
    return PlannedRun(Settings.checked(values), *rest)


def _attempt(train: Train, run: tuple[Any, ...], path: Path) -> Ended:
    start = time.monotonic()
    try:
        make_folder(path)
        with (path / "train.log").open("a", 1, "utf-8") as log, plain_warnings(), unshown_warnings():
            model = train(unpacked(run), path, Console(file=log, highlight=False))
        return Ended(time.monotonic() - start, model.metrics["train"]["seconds"])
    except Exception as error:  # also a library's, which the other runs need not share
        return Ended(time.monotonic() - start, error=record_error(path, error))


class InThisProcess(futures.Executor):
    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> futures.Future[Any]:
        future: futures.Future[Any] = futures.Future()
        future.set_result(function(*arguments, **keywords))
        return future


@contextmanager
def pool_of(workers: int) -> Iterator[futures.Executor]:
    """Opens a pool. Leaving it ends the runs that are still going, which can resume from their checkpoints."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"joblib\.externals\.loky")  # its advice on psutil and on timeouts
        with InThisProcess() if workers == 1 else InOtherProcesses(workers) as pool:
            yield pool


@contextmanager
def _progress(runs: list[Path], console: Console) -> Iterator[None]:
    """Watches the folders, since the runs may be on other machines. Off a terminal, it prints a line per run."""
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
