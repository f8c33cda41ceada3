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
from polytask.config.composing import Assignments, as_overrides
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError, noted
from polytask.core.registry import import_plugins
from polytask.data.catalogue import open_dataset
from polytask.data.dataset import Dataset
from polytask.data.storage.cache import prepare_or_reuse
from polytask.data.storage.fingerprint import is_format1
from polytask.data.storage.prepared import save_dataset
from polytask.launch.launching import run_job, run_sweep
from polytask.metrics.monitor_checks import require_defined
from polytask.run.display import say
from polytask.run.folder import read_record

PREPARED = ".prepared"  # removed once every run has finished


def prepare_once(folder: Path, models: Sequence[Settings]) -> Dataset:
    streaming = {} if all(each.streams for each in models) else {"streaming": False}
    begun = stored_fingerprint(folder)
    with noted() as warnings:
        data = prepare_or_reuse(*open_dataset(models[0].data | streaming, {}, is_format1(begun)), folder / PREPARED)
    if not begun:
        require_defined(models[0].monitor, data)
    save_dataset(folder / PREPARED, data, warnings)
    return data


def status_of(run: Path) -> str:
    if (run / "error.txt").exists():
        return "failed"
    with suppress(PolytaskError):
        return str(read_record(run)["status"])
    return "waiting"


def execute(folder: Path, plan: Plan, launching: Assignments, console: Console) -> None:
    """`launching` has the settings that a launcher reads."""
    left = {
        key: each.model_dump(mode="json")
        for key, each in plan.runs.items()
        if status_of(folder / "runs" / key) != "finished"
    }
    if not left:
        return
    for key in left:
        (folder / "runs" / key / "error.txt").unlink(missing_ok=True)
    jobs = as_overrides(launching | {"hydra.sweep.dir": [folder / "runs"], "compared": list(left)})
    with _progress([folder / "runs" / key for key in plan.runs], console):
        run_sweep([*jobs, "hydra.sweep.subdir=${compared}"], partial(_work, folder, left))


def _work(folder: Path, runs: Mapping[str, Any], config: DictConfig, path: Path, console: Console) -> float | None:
    import_plugins(runs[config.compared]["plugins"])
    return run_job(Settings.checked(runs[config.compared]), path, console, folder.name, folder / PREPARED)


@contextmanager
def _progress(runs: Sequence[Path], console: Console) -> Iterator[None]:
    """Follows the folders, since the runs may be on other machines. Off a terminal, a line per run."""
    console = Console(file=sys.stdout, highlight=False, quiet=console.quiet)
    columns = (BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stderr=False)
    task, over, ended = bar.add_task("", total=len(runs)), threading.Event(), set()

    def look() -> None:
        states = {run: status_of(run) for run in runs if run not in ended}
        for run in (run for run, state in states.items() if state in ("finished", "failed")):
            ended.add(run)
            if not console.is_terminal:
                say(console, f"{len(ended)}/{len(runs)}  {run.name} {states[run]}")
        going = [run.name for run, state in states.items() if state == "running"]
        bar.update(task, completed=len(ended), description=", ".join(going[:3]))

    def watch() -> None:
        while not over.wait(0.5):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    with bar:
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()
            look()
