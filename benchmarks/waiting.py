"""What a user waits for besides training, with the default model on census.

    python benchmarks/waiting.py

Commands run in fresh processes, and are given beside a bare `import torch`. Each figure is a median.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import onnxruntime
import pandas as pd
from common import header, row, run

import polytask
from polytask.data.datasets.census import census

TO_FIRST_STEP = """
import os, polytask.cli, polytask.training.module as training
training.MultiTaskModule.training_step = lambda *_: os._exit(0)
polytask.cli.main(["train", "logger=csv"])
"""


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return median(timeit.repeat(work, number=1, repeat=repeats))


def main(scratch: Path) -> None:
    folder, path = run("seed=0"), census()["path"]
    header("command", "seconds", "against `import torch`")
    commands = {
        "`import torch`": ["-c", "import torch"],
        "`polytask train --help`": ["-m", "polytask", "train", "--help"],
        "`polytask train`, to the first step": ["-c", TO_FIRST_STEP],
        "`polytask predict`, 199,523 rows of Parquet": ["-m", "polytask", "predict", folder, path, "-o", "out.parquet"],
    }
    times = {
        title: seconds(
            lambda words=words: subprocess.run([sys.executable, *words], cwd=scratch, check=True, capture_output=True)
        )
        for title, words in commands.items()
    }
    for title, taken in times.items():
        row([title, f"{taken:.2f}", f"{taken / times['`import torch`']:.2f}x"])

    model, frame = polytask.load(folder), pd.read_parquet(path)
    graph, spec, script = (
        model.export(scratch / "model.onnx")[0],
        scratch / "model_inputs.json",
        scratch / "model_prepare.py",
    )
    session, records = onnxruntime.InferenceSession(graph), frame[:1].to_dict("records")
    prepare = runpy.run_path(str(script))["Preparer"](json.loads(spec.read_text("utf-8")))
    header("in a running program", "")
    row(["`predict` on that file", f"{len(frame) / seconds(lambda: model.predict(path)):,.0f} rows/s"])
    row(["`predict` on one row", f"{1000 * seconds(lambda: model.predict(frame[:1]), 21):.0f} ms"])
    row(["the export on one row", f"{1000 * seconds(lambda: session.run(None, prepare(records)), 201):.2f} ms"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
