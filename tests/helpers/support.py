"""Small tables, networks and learners that the tests share."""

import json
import os
import runpy
import struct
import sys
import warnings
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import polytask
from polytask.config.composing import as_overrides, composed, nested, settings_of
from polytask.core.batch import Batch, Inputs
from polytask.core.settings import checked
from polytask.metrics.scores import outcomes
from polytask.nn.network import Network
from polytask.predictor.export import input_spec
from polytask.predictor.script import preparing_script
from polytask.schema import Schema
from polytask.tables.prepare import prepare
from polytask.tables.scoring import opened, stream_inputs
from polytask.tables.spec import TableSpec
from polytask.tasks.base import Task
from polytask.training.fitter import LightningFitter

ROOT = Path(__file__).parents[2]
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def shop(rows=600, seed=0):
    """A column of every role, and labels of every kind that depend on them."""
    rng = np.random.default_rng(seed)
    visits, income = rng.integers(0, 20, rows), rng.lognormal(7, 1, rows).round(2)
    city = rng.choice(["Zürich", "São Paulo", "New York", "Oslo"], rows)
    clicked = rng.random(rows) < 1 / (1 + np.exp(3 - visits / 3))
    return pd.DataFrame(
        {
            "id": np.arange(1, rows + 1),
            "city": city,
            "signup": (np.datetime64("2023-01-01") + rng.integers(0, 700, rows)).astype(str),
            "income": income,
            "visits": visits,
            "member": rng.choice(["yes", "no"], rows),
            "tags": ["|".join(rng.choice(list("abcde"), rng.integers(1, 4), replace=False)) for _ in range(rows)],
            "clicked": np.where(clicked, "yes", "no"),
            "bought": (clicked & (rng.random(rows) < 0.2 + 0.5 * (city == "Oslo"))).astype(int),
            "spend": (100 + 30 * visits + 200 * (city == "Oslo") + rng.normal(0, 80, rows)).round(2),
            "tier": np.array(["low", "mid", "top"])[np.digitize(np.log(income) + rng.normal(0, 0.4, rows), [6.5, 7.5])],
        }
    )


EVERY_KIND = ["clicked", "spend", "tier", {"name": "bought", "given": "clicked"}]


def quick_fit(data, targets=(), epochs=2, **settings):
    trainer = {"max_epochs": epochs, "accelerator": "cpu", **settings.pop("trainer", {})}
    return polytask.fit(data, targets, verbose=False, trainer=trainer, **settings)


def prepared(source, **settings):
    return prepare(checked(TableSpec, settings, "data"), {} if source is None else {"path": source})


def fitter_for(data, batch_size=None, unknown_rate=0.0, **settings):
    checked_settings = settings_of(composed(as_overrides(nested({"trainer.accelerator": "cpu", **settings}))))
    return LightningFitter(data, checked_settings, Path("stages"), batch_size, unknown_rate)


def has_data(folder):
    return "POLYTASK_DATA" in os.environ and (Path(os.environ["POLYTASK_DATA"]) / folder).exists()


def real_data(folder):
    """Skips a test unless $POLYTASK_DATA has this data set."""
    return pytest.mark.skipif(not has_data(folder), reason=f"needs $POLYTASK_DATA/{folder}")


def binary_tasks(count):
    return tuple(Task(name=f"t{index}", kind="binary", classes=("0", "1")) for index in range(count))


MIXED = (
    Task(name="a", kind="binary", classes=("0", "1")),
    Task(name="b", kind="multiclass", classes=("x", "y", "z")),
    Task(name="c", kind="regression"),
)


# Out of order on purpose: the last step comes first.
FUNNEL = tuple(
    Task(name=name, kind="binary", classes=("0", "1"), given=given)
    for name, given in (("buy", "cart"), ("click", None), ("cart", "click"))
)


def random_rows(targets, rows=16, groups=()):
    """A schema with every kind of input, and a batch for it."""
    torch.manual_seed(0)
    schema = Schema(targets=targets, groups=groups, numeric=3, categorical=(4, 6), lists=((5, 2),))
    slots = torch.randint(4, (rows, 2), dtype=torch.int32)
    inputs = Inputs(torch.randn(rows, 3), slots, slots - 1, torch.randint(schema.group_count, (rows,)))
    labels = [torch.randint(len(t.classes), (rows,)).float() if t.classes else torch.randn(rows) for t in targets]
    labels = torch.stack(labels, 1)
    return schema, Batch(inputs, labels, torch.ones_like(labels, dtype=torch.bool), torch.ones_like(labels))


def network_for(schema, rows, name, **settings):
    return Network.for_rows(schema, rows, {"name": "tabular", "bins": 4}, {"name": name, **settings})


def assert_same_saved_tensors(one, other, atol):
    """Of two run folders."""
    first, second = (load_file(Path(run, "model/weights.safetensors")) for run in (one, other))
    assert first.keys() == second.keys()
    for key in first:
        rtol = atol * key.startswith("residuals")  # in the labels' units, one step of float32 can be past `atol`
        has_gaps = key.startswith("background")  # it samples the training rows, with their missing cells
        torch.testing.assert_close(first[key], second[key], atol=atol, rtol=rtol, equal_nan=has_gaps)


def assert_export_matches(model, frame, exported=False):
    """model.onnx, fed by its own script, gives what `predict` gives: for one row and for many."""
    if not exported:
        model.export("model.onnx")
    spec = json.loads(Path("model_inputs.json").read_text("utf-8"))
    prepare_rows = runpy.run_path("model_prepare.py")["Preparer"](spec)
    session = onnxruntime.InferenceSession("model.onnx")
    for rows in (frame[:1], frame):
        expected = model.predict(rows)
        outputs = [
            (each.name + suffix, each.target)
            for each in outcomes(model.schema)
            for suffix in each.target.exported(torch.zeros(1, each.target.width))
        ]
        assert [output["task"] for output in spec["outputs"]] == [name for name, _ in outputs]
        for (name, target), found in zip(
            outputs, session.run(None, prepare_rows(rows.to_dict("records"))), strict=True
        ):
            columns = name if found.ndim == 1 else [name + suffix for suffix in target.main_columns]
            predicted = expected[columns].to_numpy()
            unit = target.scale if target.predicts_mean else np.abs(predicted).max()
            np.testing.assert_allclose(found, predicted, rtol=0, atol=1e-5 * unit)


def wandb_records(folder):
    """For each offline W&B run under `folder`, what the client wrote, by kind of record."""
    from wandb.proto.wandb_internal_pb2 import Record

    runs = []
    for path in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        content, at, pending = path.read_bytes(), 7, b""  # LevelDB's log format, after a header of 7 bytes
        runs.append(records := defaultdict(list))
        while at + 7 <= len(content):
            if (left := -at % 32768) and left < 7:
                at += left
                continue
            size, kind = struct.unpack_from("<HB", content, at + 4)
            pending, at = pending + content[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):  # whole, or the last fragment
                record, pending = Record.FromString(pending), b""
                records[record.WhichOneof("record_type")].append(getattr(record, record.WhichOneof("record_type")))
    return runs


def encoded_like(data, source, **reading):
    """The inputs that a model trained on `data` would get for `source`: one array, with a row per row."""
    with opened(source, data.transform, reading, every_row=True) as table:
        inputs = Inputs.concatenate(list(stream_inputs(table, data.schema, data.transform)))
    return torch.cat([part.double() for part in inputs.tensors.values()], 1).numpy()


def exported_inputs(data, rows):
    """The same, from the export's script."""
    spec = json.loads(json.dumps(input_spec(data.schema, data.transform)))
    types = {name: str(data.schema.blank_inputs(0)[name].numpy().dtype) for name in data.schema.inputs}
    exec(preparing_script(data.transform.features), script := {})
    return np.hstack(list(script["Preparer"](spec | {"inputs": types})(rows).values()), dtype=float)


def with_label(**columns):
    """A frame of these columns, each repeated to 120 rows, and a label `y`."""
    repeated = {name: [cells[row % len(cells)] for row in range(120)] for name, cells in columns.items()}
    return pd.DataFrame(repeated).assign(y=np.random.default_rng(0).normal(size=120))


def written(text, name="t.csv"):
    Path(name).write_text(text, "utf-8")
    return name


@contextmanager
def no_warning():
    with warnings.catch_warnings(action="error", category=polytask.DataWarning):
        yield
