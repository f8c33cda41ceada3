"""Training from Python."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.names import from_python
from polytask.config.python import from_arguments, settings_for_fit
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.core.process import torch_defaults
from polytask.core.scratch import scratch_folder
from polytask.core.settings import column_names
from polytask.data.catalogue import SOURCES
from polytask.data.io.sources import paths_in
from polytask.data.spec import TableSpec
from polytask.predictor import Predictor
from polytask.run.resume import resumed_settings
from polytask.run.runner import run
from polytask.run.worker import run_next_job
from polytask.run.world import launched_world


@torch_defaults()
def fit(
    data: Any = None,
    targets: Sequence[str] | str = (),
    *,
    run_dir: str | os.PathLike[str] | None = None,
    resume: str | os.PathLike[str] | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Predictor:
    """Train on a table and return the model, with its scores in `.metrics`.

    `data` is a path, glob or folder, or a pandas, Polars or Arrow frame. `settings` are those of the
    command line. A group takes a name or a dict, and the keys under `data.` go without their prefix:

        fit(frame, ["clicked", "spend"], model="mmoe", drop=["id"], trainer={"max_epochs": 20})
        fit(frame, tasks=[{"name": "big", "label": "spend > 100"}], model={"name": "ple", "levels": 3})

    `run_dir` keeps the whole run folder; without it nothing is left on disk. `resume` continues such a folder;
    a frame must be passed again. The logger is `csv` unless set. `config=` takes a YAML file or a run.json, and
    `config_dir=` a folder of your own options and experiments.
    Under torchrun every rank calls this and gets the model; only rank 0's has `.metrics`.
    """
    if (world := launched_world()) and world.rank_info.rank:
        return run_next_job(world)
    _require_names(data, targets)
    named = column_names(targets, data)
    given = ({} if data is None else {"path": data}) | ({"targets": named} if named else {}) | settings
    frames = {key: given.pop(key) for key in SOURCES if given.get(key) is not None and paths_in(given[key]) is None}
    table = {key: from_python(key, given.pop(key), data) for key in list(given) if key in TableSpec.model_fields}
    assignments, location = from_arguments(table, given)
    if resume:
        checked = resumed_settings(Path(resume).expanduser(), assignments, location)
    else:
        checked = settings_for_fit(assignments, location, has_table=data is not None, run_dir=run_dir)
    with scratch_folder() as scratch:
        folder = Path(resume or run_dir or scratch).expanduser()
        try:
            console, kept = Console(quiet=not verbose), bool(resume or run_dir)
            return run(checked, folder, console, frames, resume=bool(resume), report=kept, check_finished_data=True)
        except Interrupted as stop:
            number = stop.number
    signal.raise_signal(number)  # now that the checkpoint is safe, the program's own handler decides
    raise KeyboardInterrupt


def _require_names(data: Any, targets: Any) -> None:
    """scikit-learn's habit, fit(X, y), gives values where names belong."""
    is_array = hasattr(data, "shape") and not hasattr(data, "columns")
    is_matrix = len(getattr(targets, "shape", ())) > 1
    if is_array or is_matrix or _has_one_per_row(data, column_names(targets, data)):
        raise PolytaskError(
            "fit takes one table that holds both inputs and labels, and the names of its label columns; not arrays "
            'X and y. Put them together: polytask.fit(pandas.DataFrame(X).assign(y=y), targets=["y"]).'
        )


def _has_one_per_row(frame: Any, targets: Sequence[Any]) -> bool:
    if not hasattr(frame, "shape") or len(targets) != frame.shape[0] or len(targets) < 2:
        return False
    names = set(map(str, getattr(frame, "column_names", frame.columns)))
    return sum(str(each) in names for each in set(map(str, targets))) < len(targets) / 2
