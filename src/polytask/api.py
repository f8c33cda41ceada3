"""Training and comparing from Python."""

import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.comparison.conclusion import model_of
from polytask.comparison.result import Comparison
from polytask.comparison.running import run_comparison
from polytask.comparison.setup import set_up
from polytask.config.arguments import (
    fit_assignments,
    refuse_hydra_keys,
    settings_for_fit,
    sorted_arguments,
    with_python_defaults,
)
from polytask.config.settings import Settings
from polytask.config.unused import refuse_unused
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.interrupts import Interrupted
from polytask.core.process import torch_defaults
from polytask.core.scratch import scratch_folder
from polytask.core.settings import as_list
from polytask.launch.batch import Launcher
from polytask.learners.source import with_source
from polytask.run.resume import resumed_settings
from polytask.run.runner import run
from polytask.run.worker import run_next_job
from polytask.run.world import launched_world
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import ranks_per_node
from polytask.training.targets import TARGET

OBJECTS_ON_RANKS = (
    "Callback objects cannot be sent to other processes. Name their classes instead: "
    'callbacks={"mine": {"_target_": "my_module.MyCallback"}}.'
)
FOLDS_ON_RANKS = "Under torchrun or srun, `fit` trains one model. For folds, use the command: polytask train folds=5."


@torch_defaults()
def fit(
    data: Any = None,
    targets: Sequence[str] | str = (),
    *,
    run_dir: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    verbose: bool = True,
    callbacks: Sequence[Any] | Mapping[str, Any] | str | None = None,
    **settings: Any,
) -> Any:
    """Train on a table, or on your own backbone and loaders.

    Under torchrun every rank calls this and gets the model; only rank 0's has `.metrics`.

    Args:
        data: A path, glob or folder, or a pandas, Polars or Arrow frame. With `backbone`, a LightningDataModule or
            `{"train": loader, "val": loader, "test": loader}`, where `{task: loader}` may stand for a loader.
        targets: The label columns.
        run_dir: Keeps the whole run folder there. Without it nothing is left on disk.
        resume: A run folder to continue. A frame, loaders and all other objects must be passed again.
        verbose: Whether to print the progress and the results.
        callbacks: A list of Lightning callbacks. Or the setting of that name: a dict of `_target_` entries, or the
            name of an option.
        **settings: Those of the command line. A group takes a name or a dict, and the keys under `data.` go without
            their prefix. The logger is `csv` unless set. `config` takes a YAML file, or a run.json to repeat that
            run. `config_dir` takes a folder of your own options and experiments. `backbone` takes a module,
            a list of stages or a function that builds either, and needs `tasks`.

    Returns:
        The trained `Predictor` or `BackbonePredictor`, with its scores in `.metrics`.

    Example:
        ```python
        model = polytask.fit(frame, ["clicked", "spend"], model="mmoe", drop=["id"], trainer={"max_epochs": 20})
        model = polytask.fit(frame, tasks=[{"name": "big", "label": "spend > 100"}], model={"name": "ple", "levels": 3})
        model = polytask.fit(frame, ["clicked", "spend"], callbacks=[MyCallback()], scheduler="cosine")
        model = polytask.fit(loaders, backbone=Net(), tasks=[{"name": "digit", "kind": "multiclass", "classes": 10}])
        ```
    """
    is_setting = isinstance(callbacks, Mapping | str)
    objects = CallbackObjects(() if is_setting else as_list(callbacks))
    world = launched_world()
    if world and objects:
        raise PolytaskError(OBJECTS_ON_RANKS)
    if world and settings.get("folds"):
        raise PolytaskError(FOLDS_ON_RANKS)
    frames, table, others = sorted_arguments(data, targets, settings | ({"callbacks": callbacks} if is_setting else {}))
    if world and world.rank_info.rank:
        return run_next_job(world, frames)
    assignments, location = fit_assignments(table, others)
    _refuse_two_folders(run_dir, resume)
    if resume:
        checked = resumed_settings(Path(resume).expanduser(), assignments, location)
    else:
        checked = settings_for_fit(assignments, location, data is not None, "val_path" in frames, run_dir)
        refuse_unused([checked], frames)
    if world and with_source(checked)[0].fold_count:  # from a config file or a source, which other ranks do not read
        raise PolytaskError(FOLDS_ON_RANKS)
    execute = Launcher(assignments, location).for_folds(checked)
    refuse_hydra_keys(others, has_jobs=execute is not None)
    if objects:
        _require_one_trainer(checked, in_this_process=execute is None)

    with scratch_folder() as scratch:
        folder = Path(resume or run_dir or scratch).expanduser()
        console, is_kept = Console(quiet=not verbose), bool(resume or run_dir)
        with _passing_on_signals():
            return run(
                checked,
                folder,
                console,
                frames,
                callbacks=objects,
                resume=bool(resume),
                report=is_kept,
                check_finished_data=True,
                execute=execute,
            )


@torch_defaults()
def compare(
    data: Any = None,
    targets: Sequence[str] | str = (),
    *,
    run_dir: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    verbose: bool = True,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
    metrics: Sequence[str] | Mapping[str, Sequence[str] | str] | str | None = None,
    **settings: Any,
) -> Comparison:
    """Train several models or variants beside baselines that share nothing, and say for each task whether sharing helps.

    Args:
        data: A path, glob or folder, or a pandas, Polars or Arrow frame. With `backbone`, loaders as for `fit`.
        targets: The label columns.
        run_dir: Keeps all runs and the report there. Without it nothing is left on disk.
        resume: The folder of a comparison to continue. A frame, loaders and all other objects must be passed again.
        verbose: Whether to print the progress and the result.
        variants: Maps a name to any settings of `fit`, which lie over the common ones.
        metrics: Those that the table shows and Δm averages: a list for all tasks that have them, or a list by task.
        **settings: `models`, `seeds` and `folds`, and those of `fit`. `backbone` is a function that builds one, or a
            module that each run gets a copy of.

    Returns:
        The verdicts, and the recommended model. A model that failed is named in a warning, and left out.

    Example:
        ```python
        result = polytask.compare(frame, ["clicked", "spend"], models=["mmoe", "ple"], folds=5)
        result = polytask.compare(loaders, backbone=Net, tasks=tasks, variants={"plain": {}, "famo": {"weighting": "famo"}})
        ```
    """
    frames, table, others = sorted_arguments(data, targets, settings)
    given, location = fit_assignments({} if resume and TARGET not in table else table, others)
    _refuse_two_folders(run_dir, resume)
    refuse_hydra_keys(others, has_jobs=Launcher(given, location).if_named() is not None)
    console, is_kept = Console(quiet=not verbose), bool(resume or run_dir)
    with scratch_folder() as scratch, ExitStack() as lock, _passing_on_signals():
        if resume:
            given["resume"] = [resume]
        else:
            given = with_python_defaults(given, location, data is not None, "val_path" in frames, run_dir or scratch)
        given |= {key: [value] for key, value in (("variants", variants), ("metrics", metrics)) if value is not None}
        setup = set_up(given, location, frames, lock)
        if resume:
            _refuse_other_data(table, setup.plan.fullest_settings)
        result = run_comparison(setup, console, report=is_kept)
        model = model_of(setup, result, result["recommended"])
    for entry in () if is_kept else result["models"].values():
        entry |= {"run_dir": None, "runs": []} | ({"run_dirs": {}} if "run_dirs" in entry else {})
    for name, error in result["failed"].items():
        warn(f"{name} failed, and was left out: {error}")
    return Comparison(result, model)


def _refuse_two_folders(run_dir: str | os.PathLike[str] | None, resume: str | os.PathLike[str] | None) -> None:
    if run_dir and resume and Path(run_dir).expanduser().resolve() != Path(resume).expanduser().resolve():
        raise PolytaskError(f"resume= goes on in its own folder, {resume}. Remove run_dir, or copy that folder first.")


def _refuse_other_data(table: Mapping[str, Any], stored: Settings) -> None:
    def texts(value: Any) -> list[str]:
        return [
            json.dumps(entry, sort_keys=True, default=str) if isinstance(entry, dict) else str(entry)
            for entry in as_list(value)
        ]

    if changed := [key for key, value in table.items() if texts(value) != texts(stored.data.get(key))]:
        raise PolytaskError(
            f"resume= goes on with the comparison's stored settings, so {listing(changed)} would have no effect. "
            "To change them, start one in another run_dir."
        )


@contextmanager
def _passing_on_signals() -> Iterator[None]:
    """Lets the program's own handler have a signal, once the checkpoint is safe."""
    try:
        yield
        return
    except Interrupted as stop:
        number = stop.number
    signal.raise_signal(number)
    raise KeyboardInterrupt


def _require_one_trainer(settings: Settings, in_this_process: bool) -> None:
    """Refuses callback objects unless there is a Trainer in this process."""
    if "callbacks" in settings.learner.unread_settings() and not settings.source:
        name = settings.model["name"]
        raise PolytaskError(f"callbacks is for neural models, and model={name} is not one. Remove it.")
    if ranks_per_node(settings.trainer) > 1 or not in_this_process:
        raise PolytaskError(OBJECTS_ON_RANKS)
