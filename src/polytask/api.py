"""Training from Python."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.arguments import fit_assignments, settings_for_fit, sorted_arguments
from polytask.config.models import is_network
from polytask.config.settings import Settings
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.core.process import torch_defaults
from polytask.core.scratch import scratch_folder
from polytask.core.settings import as_list
from polytask.predictor import Predictor
from polytask.run.resume import resumed_settings
from polytask.run.runner import run
from polytask.run.worker import run_next_job
from polytask.run.world import launched_world
from polytask.training.callbacks.given import CallbackObjects
from polytask.training.distributed.devices import ranks_per_node

OBJECTS_ON_RANKS = (
    "Callback objects cannot be sent to other ranks. Name their classes instead: "
    'callbacks={"mine": {"_target_": "my_module.MyCallback"}}.'
)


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
) -> Predictor:
    """Train on a table.

    Under torchrun every rank calls this and gets the model; only rank 0's has `.metrics`.

    Args:
        data: A path, glob or folder, or a pandas, Polars or Arrow frame.
        targets: The label columns.
        run_dir: Keeps the whole run folder there. Without it nothing is left on disk.
        resume: A run folder to continue. A frame and callback objects must be passed again.
        verbose: Whether to print the progress and the results.
        callbacks: A list of Lightning callbacks. Or the setting of that name: a dict of `_target_` entries, or the
            name of an option.
        **settings: Those of the command line. A group takes a name or a dict, and the keys under `data.` go without
            their prefix. The logger is `csv` unless set. `config` takes a YAML file, or a run.json to repeat that
            run. `config_dir` takes a folder of your own options and experiments.

    Returns:
        The trained model, with its scores in `.metrics`.

    Example:
        ```python
        model = polytask.fit(frame, ["clicked", "spend"], model="mmoe", drop=["id"], trainer={"max_epochs": 20})
        model = polytask.fit(frame, tasks=[{"name": "big", "label": "spend > 100"}], model={"name": "ple", "levels": 3})
        model = polytask.fit(frame, ["clicked", "spend"], callbacks=[MyCallback()], scheduler="cosine")
        ```
    """
    is_setting = isinstance(callbacks, Mapping | str)
    objects = CallbackObjects(() if is_setting else as_list(callbacks))
    world = launched_world()
    if world and objects:
        raise PolytaskError(OBJECTS_ON_RANKS)
    if world and world.rank_info.rank:
        return run_next_job(world)

    frames, table, others = sorted_arguments(data, targets, settings | ({"callbacks": callbacks} if is_setting else {}))
    assignments, location = fit_assignments(table, others)
    if resume:
        checked = resumed_settings(Path(resume).expanduser(), assignments, location)
    else:
        checked = settings_for_fit(assignments, location, has_table=data is not None, run_dir=run_dir)
    if objects:
        _require_one_trainer(checked)

    with scratch_folder() as scratch:
        folder = Path(resume or run_dir or scratch).expanduser()
        console, is_kept = Console(quiet=not verbose), bool(resume or run_dir)
        try:
            return run(
                checked,
                folder,
                console,
                frames,
                callbacks=objects,
                resume=bool(resume),
                report=is_kept,
                check_finished_data=True,
            )
        except Interrupted as stop:
            number = stop.number
    signal.raise_signal(number)  # now that the checkpoint is safe, the program's own handler decides
    raise KeyboardInterrupt


def _require_one_trainer(settings: Settings) -> None:
    """Callback objects need a Trainer, in this process."""
    if not is_network(name := settings.model["name"]) and not settings.strategy.get("source"):
        raise PolytaskError(f"callbacks is for neural models, and model={name} is not one. Remove it.")
    if ranks_per_node(settings.trainer) > 1:
        raise PolytaskError(OBJECTS_ON_RANKS)
