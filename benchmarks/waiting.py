"""What a user waits for besides training.

    python benchmarks/waiting.py [commands] [small_fits] [predicting] [wide_fit] [many_tasks] [school]

Commands run in fresh processes, and are given beside a bare `import torch`. Each figure is a median.
"""

import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pandas as pd
import torch
from common import SEEDS, exported, header, main, row, run, spread, train
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import fit_settings, suite_table

import polytask
from polytask.tables.datasets.census import census
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec

TO_FIRST_STEP = """
import os, torch, polytask.cli
torch.Tensor.backward = lambda *_, **__: os._exit(0)
polytask.cli.main(["train", "logger=csv"])
"""
EPOCHS = 20
BRIEFLY = {"verbose": False, "trainer": {"max_epochs": 1}}


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    return median(timeit.repeat(work, number=1, repeat=repeats))


def commands() -> bool:
    """With the default model on census."""
    folder, path = run("seed=0"), census()["path"]
    header("command", "seconds", "against `import torch`")
    by_title = {
        "`import torch`": ["-c", "import torch"],
        "`polytask train --help`": ["-m", "polytask", "train", "--help"],
        "`polytask train`, to the first step": ["-c", TO_FIRST_STEP],
        "`polytask predict`, 199,523 rows of Parquet": ["-m", "polytask", "predict", folder, path, "-o", "out.parquet"],
    }
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        for title, words in by_title.items():
            command = [sys.executable, *words]
            times.append(
                seconds(lambda each=command: subprocess.run(each, cwd=scratch, check=True, capture_output=True))
            )
            row([title, f"{times[-1]:.2f}", f"{times[-1] / times[0]:.2f}x"])
    return times[2] <= 4 * times[0]


def numbers(rows: int, columns: int) -> pd.DataFrame:
    """With two labels that follow from the first few."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(5)).add_prefix("x")
    return frame.assign(a=frame.x0 + frame.x1, b=frame.x1 > frame.x2)


def compared(title: str, ours: Callable[[], object], other: str, theirs: Callable[[], object]) -> float:
    """Prints a row of milliseconds, and gives their ratio."""
    repeats = max(round(0.5 / seconds(ours)), 3)  # enough that neither runs beside the other's spinning threads
    return side_by_side(title, partial(seconds, ours, repeats), other, partial(seconds, theirs, repeats))


def side_by_side(title: str, ours: Callable[[], float], other: str, theirs: Callable[[], float]) -> float:
    first, second = 1000 * np.median([(ours(), theirs()) for _ in range(5)], 0)
    row([title, f"{first:.2f}", other, f"{second:.2f}", f"{first / second:.1f}x"])
    return first / second


def small_fits() -> bool:
    """On wq, with 1,060 rows and 14 tasks. Our epoch includes its validation, weight average and history."""
    header("on wq", "ms", "beside", "ms", "ratio")
    frame, about = suite_table("wq")
    fit, targets = partial(polytask.fit, frame, verbose=False, **fit_settings(about)), list(about["targets"])
    members = {"model": {"name": "shared_bottom", "members": 4}, "patience": EPOCHS, "trainer": {"max_epochs": EPOCHS}}
    network, rows = fit(**members).module.train(), prepare(TableSpec(**fit_settings(about)), {"path": frame}).train.rows

    def epoch() -> float:
        return fit(**members).metrics["train"]["seconds"] / EPOCHS

    def bare_epoch() -> float:
        optimizer, start = torch.optim.AdamW(network.parameters(), fused=True), time.perf_counter()
        for _ in range(EPOCHS):
            for picks in torch.randperm(len(rows)).split(32):
                optimizer.zero_grad()
                outputs = network.of_members(rows.inputs.take(picks))
                torch.nn.functional.mse_loss(outputs, rows.labels[picks].T.repeat(1, 4)).backward()
                optimizer.step()
        return (time.perf_counter() - start) / EPOCHS

    def ridges() -> None:
        for target in targets:
            RidgeCV(np.logspace(-3, 3, 13)).fit(frame.drop(columns=targets), frame[target])

    of_epoch = side_by_side("an epoch of `shared_bottom` with 4 members", epoch, "a bare loop of it", bare_epoch)
    of_ridge = compared('`fit(model="ridge")`', partial(fit, model="ridge"), "RidgeCV for each task", ridges)
    return of_epoch <= 1.4 and of_ridge <= 5


def logistic_regression(frame: pd.DataFrame, labels: pd.Series) -> Pipeline:
    texts = (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number"))
    columns = make_column_transformer(texts, remainder=StandardScaler())
    return make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(frame, labels)


def predicting() -> bool:
    header("in a running program", "ms", "beside", "ms", "ratio")
    met = []

    def compare(title: str, ours: Callable[[], object], other: str, theirs: Callable[[], object], most: float) -> None:
        met.append(compared(title, ours, other, theirs) <= most)

    with tempfile.TemporaryDirectory() as scratch:
        model = polytask.load(run("seed=0"))
        encode, network = exported(model, Path(scratch))
        people = pd.read_parquet(census()["path"])[:5000]
        one = people[:1][list(model.transform.columns)]
        record, pipeline = one.to_dict("records")[0], logistic_regression(people[one.columns], people.income)
        compare(
            "`predict` on a frame with one row of census",
            lambda: model.predict(one),
            "scikit-learn's logistic regression, for one task",
            lambda: pipeline.predict_proba(one),
            1,
        )
        frame = numbers(1000, 30)
        small, inputs = polytask.fit(frame, ["a", "b"], **BRIEFLY), frame.drop(columns=["a", "b"])
        first, scaled = inputs[:1], make_pipeline(StandardScaler(), LogisticRegression()).fit(inputs, frame.b)
        compare(
            "`predict` on a frame with one row of 30 numbers",
            lambda: small.predict(first),
            "the same, with only a scaler before it",
            lambda: scaled.predict_proba(first),
            1,
        )
        compare(
            "`predict` on the row of census as a dict",
            lambda: model.predict(record),
            "the export",
            lambda: network(encode([record])),
            5,
        )

        items = np.random.default_rng(0).random((1000, 500)).argsort(1)[:, :60]
        frame = numbers(1000, 3).assign(items=[[f"i{each}" for each in listed] for listed in items])
        encode, network = exported(polytask.fit(frame, ["a", "b"], **BRIEFLY), Path(scratch))
        feed = encode(records := frame.to_dict("records"))
        compare(
            "the export prepares 1,000 rows with 60 items",
            lambda: encode(records),
            "its network",
            lambda: network(feed),
            1,
        )

        numbers(1000, 300).to_csv(path := Path(scratch, "wide.csv"), index=False)
        model = polytask.fit(path, ["a", "b"], **BRIEFLY)
        compare(
            "`predict` on a CSV of 1,000 by 300",
            lambda: model.predict(path),
            "`pandas.read_csv`",
            lambda: pd.read_csv(path),
            5,
        )
    return all(met)


def wide_fit() -> bool:
    header("`fit` on 1,000 rows, columns", "seconds of training", "of all else")
    polytask.fit(numbers(100, 3), ["a", "b"], **BRIEFLY)  # so that the imports are done
    found = []
    with tempfile.TemporaryDirectory() as scratch:
        numbers(1000, 998).to_csv(path := Path(scratch, "wide.csv"), index=False)
        tables = {
            "1,000 in a frame": numbers(1000, 998),
            "5,000 in a frame": numbers(1000, 4998),
            "1,000 in a CSV": path,
        }
        for title, table in tables.items():
            start = time.perf_counter()
            training = polytask.fit(table, ["a", "b"], verbose=False).metrics["train"]["seconds"]
            found.append((training, time.perf_counter() - start - training))
            row([title, *(f"{each:.1f}" for each in found[-1])])
    return found[1][1] <= 6 * found[0][1] and found[2][1] <= 2 * found[0][1]


def with_tasks(count: int) -> pd.DataFrame:
    """10,000 rows of twenty numbers. Each task has its own offset."""
    frame, task = numbers(10_000, 20).drop(columns="b"), np.arange(10_000) % count
    return frame.assign(a=frame.a + np.sin(task), task=[f"t{each}" for each in task])


def many_tasks() -> bool:
    """Twenty epochs each, so that the work is the same."""
    header("PLE on 10,000 rows, values of the task column", "seconds to fit", "ms to predict")
    polytask.fit(numbers(100, 3), ["a", "b"], **BRIEFLY)  # so that the imports are done
    found, fixed = [], {"task_column": "task", "verbose": False, "patience": 20, "trainer": {"max_epochs": 20}}
    for title, count, routing in (("10", 10, True), ("1,000", 1000, True), ("1,000, `routing=false`", 1000, False)):
        frame, start = with_tasks(count), time.perf_counter()
        model = polytask.fit(frame, "a", model={"name": "ple", "routing": routing}, **fixed)
        found.append((time.perf_counter() - start, 1000 * seconds(partial(model.predict, frame), 5)))
        row([title, *(f"{each:.1f} ({each / few:.1f}x)" for each, few in zip(found[-1], found[0], strict=True))])
    return all(many <= 2 * few for few, many in zip(*found[:2], strict=True))


def school() -> bool:
    """Routing must cost no accuracy."""
    header("PLE on School's 139 tasks", "pooled test R2", "seconds of training")
    found = []
    for routing in ("true", "false"):
        runs = [train("data=school", f"model.routing={routing}", f"seed={seed}").metrics for seed in SEEDS]
        found.append([each["summary"]["test"]["pooled"]["r2"] for each in runs])
        taken = spread((each["train"]["seconds"] for each in runs), 1)
        row([f"`routing={routing}`", spread(found[-1], 3), taken])
    return fmean(found[0]) >= fmean(found[1])


if __name__ == "__main__":
    main(commands, small_fits, predicting, wide_fit, many_tasks, school)
