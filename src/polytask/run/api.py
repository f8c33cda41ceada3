"""Training from Python."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from polytask.data.catalogue import SOURCES
from polytask.data.reading.sources import paths_in
from polytask.data.spec import TableSpec
from polytask.predictor import Predictor
from polytask.run.config import as_overrides, composed, nested, settings_of
from polytask.run.runner import Run


def fit(
    data: Any = None,
    targets: Sequence[str] | str = (),
    *,
    run_dir: str | os.PathLike[str] | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Predictor:
    """Train on a table and return the model, with its scores in `.metrics`.

    `data` is a path, glob or folder, or a pandas, Polars or Arrow frame. `settings` are those of the
    command line. A group takes a name or a dict, and the keys under `data.` go without their prefix:

        fit(frame, ["clicked", "spend"], model="mmoe", drop=["id"], trainer={"max_epochs": 20})
        fit(frame, tasks=[{"name": "big", "label": "spend > 100"}], model={"name": "ple", "levels": 3})

    `run_dir` keeps the whole run folder; without it nothing is left on disk. The logger is `csv` unless set.
    """
    given = {"path": data, "targets": targets} | settings
    frames = {key: given.pop(key) for key in SOURCES if given.get(key) is not None and paths_in(given[key]) is None}
    table = {key: given.pop(key) for key in list(given) if key in TableSpec.model_fields}
    assignments = nested({"data": {"name": "table", **table}, "logger": "csv"} | given)
    checked = settings_of(composed(as_overrides(assignments)))
    with tempfile.TemporaryDirectory(prefix="polytask-") as scratch:
        return Run(checked, Path(run_dir or scratch).expanduser(), Console(quiet=not verbose), frames).execute()
