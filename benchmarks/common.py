"""Running the real command's pipeline from a benchmark, and printing what came out as Markdown."""

import hashlib
import json
import os
import runpy
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.console import Console

from polytask import DataWarning, Predictor, load
from polytask.config.composing import as_overrides, composed, settings_of, typed
from polytask.nn import MODELS
from polytask.run import runner
from polytask.run.folder import has_trained

SEEDS = (0, 1, 2)
FIGURES = Path(__file__).parents[1] / "docs" / "figures"
_SCRATCH = tempfile.TemporaryDirectory(prefix="polytask-")


def run(*words: str, frames: Mapping[str, Any] | None = None, about: str = "", describes: bool = False) -> Path:
    """`polytask train WORDS`, silently. `about` tells frames apart.

    With $BENCHMARK_RUNS the folders are kept there, and a benchmark that was stopped goes on where it was.
    """
    name = hashlib.sha256(repr((words, about)).encode()).hexdigest()[:12]
    folder = Path(os.environ.get("BENCHMARK_RUNS", _SCRATCH.name), name)
    settings = settings_of(composed(as_overrides(typed(["logger=csv", *words]))))
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        runner.run(settings, folder, Console(quiet=True), frames, resume=has_trained(folder), report=describes)
    return folder


def train(*words: str, frames: Mapping[str, Any] | None = None, about: str = "") -> Predictor:
    return load(run(*words, frames=frames, about=about))


def plain(*words: str) -> list[str]:
    """The words for the plain network, on which methods are measured so that their figures outlast the defaults."""
    given = dict(word.split("=", 1) for word in words)
    if (name := given.get("model", "ple")) not in MODELS.names():
        return list(words)
    fixed = {"model.hidden": list(MODELS.fields(name)["hidden"][1]), "model.dropout": 0, "model.activation": "relu"}
    fixed["model.routing"] = "false"
    fixed |= {} if "encoder" in given else {"encoder.smooth": "false"}
    return [*words, *(f"{key}={value}" for key, value in fixed.items() if key not in given)]


def train_plain(*words: str, frames: Mapping[str, Any] | None = None, about: str = "") -> Predictor:
    return train(*plain(*words), frames=frames, about=about)


def exported(model: Predictor, folder: Path) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The export's two steps: from rows to inputs, and from those to outputs."""
    import onnxruntime

    graph, spec, script = model.export(folder / "model.onnx")
    prepare = runpy.run_path(str(script))["Preparer"](json.loads(spec.read_text("utf-8")))
    return prepare, partial(onnxruntime.InferenceSession(graph).run, None)


def spread(values: Iterable[float], digits: int = 4) -> str:
    """The mean, and the standard deviation if there are several values."""
    values = list(values)
    return f"{fmean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(*parts: Callable[[], bool | None]) -> None:
    """Run the parts that the command line names, or all. The status is 1 if one misses its target."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - by_name.keys():
        sys.exit(f"Unknown part {min(unknown)!r}. Choose from: {', '.join(by_name)}.")
    warnings.simplefilter("ignore", DataWarning)
    sys.exit(False in [by_name[name]() for name in sys.argv[1:] or by_name])
