"""Running the real command's pipeline from a benchmark, and printing what came out."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.console import Console

from polytask import DataWarning, Predictor
from polytask.run.config import as_overrides, composed, settings_of, typed
from polytask.run.runner import Run


def train(*words: str, frames: Mapping[str, Any] | None = None) -> Predictor:
    """`polytask train WORDS`, silently and into a scratch folder."""
    settings = settings_of(composed(as_overrides(typed(["logger=csv", *words]))))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=DataWarning):
        return Run(settings, Path(folder), Console(quiet=True), frames).execute()


def spread(values: Iterable[float], digits: int = 4) -> str:
    """The mean, and the standard deviation if there are several values."""
    values = list(values)
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
