"""Training from Python."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.config.composing import as_overrides, composed, nested, settings_of
from polytask.config.names import from_python
from polytask.core.errors import PolytaskError
from polytask.core.interrupts import Interrupted
from polytask.core.process import torch_defaults
from polytask.core.scratch import scratch_folder
from polytask.core.settings import column_names
from polytask.data.catalogue import SOURCES
from polytask.data.io.loading import paths_in
from polytask.data.spec import TableSpec
from polytask.predictor import Predictor
from polytask.run.following import follow_one
from polytask.run.resume import resumed_settings
from polytask.run.runner import Run
from polytask.run.team import launched_team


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
    a frame must be passed again. The logger is `csv` unless set.
    Under torchrun every rank calls this and gets the model; only rank 0's has `.metrics`.
    """
    if (team := launched_team()) and team.place.rank:
        return follow_one(team)
    _require_names(data, targets)
    named = column_names(targets, data)
    given = ({} if data is None else {"path": data}) | ({"targets": named} if named else {}) | settings
    frames = {key: given.pop(key) for key in SOURCES if given.get(key) is not None and paths_in(given[key]) is None}
    table = {key: from_python(key, given.pop(key), data) for key in list(given) if key in TableSpec.model_fields}
    if resume:
        checked = resumed_settings(Path(resume).expanduser(), nested({"data": table} | given))
    else:
        checked = settings_of(
            composed(as_overrides(nested({"data": {"name": "table", **table}, "logger": "csv"} | given)))
        )
    with scratch_folder() as scratch:
        folder = Path(resume or run_dir or scratch).expanduser()
        try:
            console, kept = Console(quiet=not verbose), bool(resume or run_dir)
            return Run(checked, folder, console, frames, bool(resume), describes=kept, checks_data=True).execute()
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
