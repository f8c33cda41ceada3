"""Preparing a comparison's data once, and getting its runs done through Hydra's launchers."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from polytask.comparison.plan import Plan, stored_fingerprint
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments
from polytask.config.composing import as_overrides
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, noted
from polytask.core.registry import import_plugins
from polytask.data.catalogue import open_dataset
from polytask.data.dataset import Dataset
from polytask.data.storage.cache import prepare_or_reuse
from polytask.data.storage.fingerprint import is_format1
from polytask.data.storage.prepared import save_dataset
from polytask.launch.jobs import run_or_resume
from polytask.launch.multirun import launch_sweep
from polytask.metrics.monitor_checks import require_defined
from polytask.run.display import say
from polytask.run.folder import read_record

PREPARED = ".prepared"  # removed once every run has finished


def prepare_once(folder: Path, models: Sequence[Settings]) -> Dataset:
    streaming = {} if all(each.streams for each in models) else {"streaming": False}
    earlier = stored_fingerprint(folder)
    with noted() as warnings:
        spec, sources = open_dataset(models[0].data | streaming, {}, is_format1(earlier))
        data = prepare_or_reuse(spec, sources, folder / PREPARED)
    if not earlier:
        require_defined(models[0].monitor, data)
    save_dataset(folder / PREPARED, data, warnings)
    return data


def status_of(run: Path) -> str:
    if (run / "error.txt").exists():
        return "failed"
    with suppress(PolytaskError):
        return str(read_record(run)["status"])
    return "waiting"


def execute(
    folder: Path, plan: Plan, launcher_settings: Assignments, location: ConfigLocation, console: Console
) -> None:
    """Run what has not finished, as a sweep over the runs' names."""
    runs = folder / "runs"
    left = {
        name: each.model_dump(mode="json") for name, each in plan.runs.items() if status_of(runs / name) != "finished"
    }
    if not left:
        return
    for name in left:
        (runs / name / "error.txt").unlink(missing_ok=True)
    overrides = as_overrides(launcher_settings | {"hydra.sweep.dir": [runs], "compared": list(left)}, location)
    overrides.append("hydra.sweep.subdir=${compared}")
    with _progress([runs / name for name in plan.runs], console):
        launch_sweep(overrides, location, partial(_work, folder, left), quiet=True)


def _work(folder: Path, runs: Mapping[str, Any], config: DictConfig, path: Path, console: Console) -> float | None:
    values = runs[config.compared]
    import_plugins(values["plugins"])
    return run_or_resume(Settings.checked(values), path, console, folder.name, folder / PREPARED)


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
