"""Training rows per second on census, side by side with DeepCTR-Torch.

    python benchmarks/speed.py [--json FILE]

Both tools train PLE of one shape (conf/experiment/small_ple.yaml) through their own `fit`, on the same rows
and threads, without validation. The clock is around the whole call, so polytask also pays for building its
network and Trainer, its weight average and its checkpoints. Runs alternate, and the medians are compared.
`polytask_binned` is the same with the default numeric bins, which is more work than the peer does.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch

from polytask.data.catalogue import open_dataset
from polytask.data.dataset import Dataset
from polytask.data.prepare import prepare
from polytask.run.config import composed, settings_of
from polytask.run.settings import Settings
from polytask.stage import Stage
from polytask.training.learner import NeuralLearner

TARGET = 3.0


def polytask_fit(data: Dataset, settings: Settings, epochs: int) -> Callable[[], object]:
    def fit() -> None:
        with tempfile.TemporaryDirectory() as folder:
            options = settings.data["batch_size"], settings.data["unknown_rate"]
            NeuralLearner(data, settings, Path(folder), *options).fit(Stage("joint", epochs=[epochs]))

    return fit


def deepctr_fit(data: Dataset, settings: Settings, epochs: int) -> Callable[[], object]:
    """Its gates are single layers like ours, and its L2 terms and metrics are off: its fastest setting."""
    with patch("threading.Thread"):  # importing it would start a version check over the network
        from deepctr_torch.inputs import DenseFeat, SparseFeat
        from deepctr_torch.models import PLE

    rows, shape = data.train.rows, settings.model
    sparse = [SparseFeat(f"c{i}", n, settings.encoder["embedding"]) for i, n in enumerate(data.schema.categorical)]
    dense = [DenseFeat(f"n{i}", 1) for i in range(data.schema.numeric)]
    columns = [*rows.inputs.categorical.T.float().numpy(), *np.nan_to_num(rows.inputs.numeric.T.numpy())]
    model = PLE(
        sparse + dense,
        shared_expert_num=shape["shared_experts"],
        specific_expert_num=shape["own_experts"],
        num_levels=shape["levels"],
        expert_dnn_hidden_units=shape["hidden"],
        gate_dnn_hidden_units=(),
        tower_dnn_hidden_units=shape["tower"],
        l2_reg_linear=0,
        l2_reg_embedding=0,
        task_names=[task.name for task in data.schema.tasks],
    )
    model.compile("adam", ["binary_crossentropy"] * 2)
    x = {feature.name: column for feature, column in zip(sparse + dense, columns, strict=True)}
    return lambda: model.fit(x, rows.labels.numpy(), settings.data["batch_size"], epochs, verbose=0)


def seconds(fit: Callable[[], object]) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        fit()
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write {workload: {tool: rows per second}}")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    settings = settings_of(composed(["experiment=small_ple"]))
    data = prepare(*open_dataset(settings.data, {}))
    binned = settings_of(composed(["experiment=small_ple", "encoder.bins=null"]))
    tools = {
        "polytask": partial(polytask_fit, data, settings),
        "polytask_binned": partial(polytask_fit, data, binned),
        "deepctr": partial(deepctr_fit, data, settings),
    }
    times: dict[str, list[float]] = {tool: [] for tool in tools}
    for make in tools.values():
        seconds(make(1))
    for _ in range(options.repeats):
        for tool, make in tools.items():
            times[tool].append(seconds(make(options.epochs)))
    speeds = {tool: len(data.train) * options.epochs / median(each) for tool, each in times.items()}
    print(f"{torch.get_num_threads()} threads; the target for polytask is {TARGET}x")
    for tool, speed in speeds.items():
        rounds = sorted(theirs / ours for ours, theirs in zip(times[tool], times["deepctr"], strict=True))
        print(
            f"{tool:16} {speed:9,.0f} rows/s  {speed / speeds['deepctr']:.2f}x (rounds {rounds[0]:.2f} to {rounds[-1]:.2f})"
        )
    if options.json:
        options.json.write_text(json.dumps({"small": speeds}))
    sys.exit(speeds["polytask"] < TARGET * speeds["deepctr"])


if __name__ == "__main__":
    main()
