"""The linear and Gaussian-process models: accuracy, speed and growth, and the MJLGP paper's study.

    python benchmarks/linear.py [accuracy] [growth] [paper]

Exits with 1 if one misses its target.
"""

import shutil
import time
import tracemalloc
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd
from common import FIGURES, SEEDS, header, main, row, run, spread, train_plain

from polytask import load
from polytask.linear import SharedRidge
from polytask.tables.catalogue import DATASETS

MODELS = ("ridge", "pooled", "shared_ridge", "mtfl", "mtrl", "mjlgp", "dirty", "rmtfl", "robust_low_rank", "t_process")
RIVALS = ("mjlgp", "mtrl", "rmtfl", "t_process", "dirty")
FOLDS = 10


def accuracy() -> bool:
    """School: `shared_ridge` 0.37, `mtrl` and `mjlgp` 0.355, all above `ridge`. Landmine: those two 0.76."""
    header("model", "School, pooled R2", "landmine, mean AUC", "SARCOS, mean R2", "seconds on School")
    school, landmine = {}, {}
    for name in (*MODELS, "mtgp", "ple"):
        runs = [
            [train_plain(f"data={data}", f"model={name}", f"data.split.seed={seed}").metrics for seed in SEEDS]
            for data in ("school", "landmine", "sarcos")
        ]
        school[name] = [each["summary"]["test"]["pooled"]["r2"] for each in runs[0]]
        landmine[name], sarcos = ([each["summary"]["test"]["score"] for each in part] for part in runs[1:])
        seconds = median(each["train"]["seconds"] for each in runs[0])
        row([f"`{name}`", *(spread(each, 3) for each in (school[name], landmine[name], sarcos)), f"{seconds:.1f}"])
    targets = {"shared_ridge": 0.37, "mtrl": 0.355, "mjlgp": 0.355}
    reached = all(fmean(school[name]) >= max(least, fmean(school["ridge"])) for name, least in targets.items())
    return reached and min(fmean(landmine["mtrl"]), fmean(landmine["mjlgp"])) >= 0.76


def growth() -> bool:
    """`shared_ridge` with its cross-validation, on tasks of 30 rows and 20 columns: at most 12 times the cost."""
    header("tasks", "seconds", "peak memory")
    costs = []
    for tasks in (1000, 10_000):
        rng, task = np.random.default_rng(0), np.arange(tasks).repeat(30)
        x = rng.normal(size=(len(task), 20))
        y = (x * (1 + 0.3 * rng.normal(size=(tasks, 20)))[task]).sum(1) + rng.normal(size=len(task))
        times = []
        for _ in range(3):
            start = time.perf_counter()
            SharedRidge().fit(x, y, task)
            times.append(time.perf_counter() - start)
        tracemalloc.start()
        SharedRidge().fit(x, y, task)
        costs.append(np.array([median(times), tracemalloc.get_traced_memory()[1] / 1e6]))
        tracemalloc.stop()
        row([f"{tasks:,}", f"{costs[-1][0]:.2f}", f"{costs[-1][1]:.0f} MB"])
    row(["ratio", *(f"{each:.1f}" for each in costs[1] / costs[0])])
    return bool((costs[1] / costs[0]).max() <= 12)


def paper() -> None:
    """Ten-fold MSE, and on how many tasks each model has the lowest."""
    header("data", "", *(f"`{name}`" for name in RIVALS))
    for data, column in (("landmine", "field"), ("school", "school"), ("sarcos", None)):
        frame = DATASETS.build({"name": data})["path"].to_pandas().sample(frac=1, random_state=0)
        frame = frame.sort_values(column, kind="stable") if column else frame[:600]
        errors = pd.DataFrame({name: _cross_validated(data, name, frame) for name in RIVALS})
        row([data, "mean MSE over tasks", *(f"{each:.4g}" for each in errors.mean())])
        row(["", f"lowest on, of {len(errors)} tasks", *((errors.idxmin(axis=1) == name).sum() for name in RIVALS)])
    print()
    for data in ("landmine", "school", "sarcos"):
        learned = run("experiment=mjlgp_school", f"data={data}", describes=True) / "learned"
        for kind in ("task", "feature"):
            shutil.copy(learned / f"{kind}_correlation.svg", FIGURES / (name := f"mjlgp_{data}_{kind}s.svg"))
            print(f'<img src="figures/{name}" width="30%" alt="{data}: correlation between {kind}s">')


def _cross_validated(data: str, model: str, frame: Any) -> pd.Series:
    """For a binary label, the squared error of its probability."""
    folds, errors = np.arange(len(frame)) % FOLDS, []
    for fold in range(FOLDS):
        parts = {"path": frame[folds != fold], "test_path": frame[folds == fold]}
        fitted = load(run("experiment=mjlgp_school", f"data={data}", f"model={model}", frames=parts, about=str(fold)))
        predicted, column = fitted.predict(test := parts["test_path"]), fitted.transform.task_column
        squares = (predicted - test[predicted.columns]) ** 2
        errors.append(squares.set_axis(test[column]).iloc[:, 0] if column else squares.stack().droplevel(0))
    return pd.concat(errors).groupby(level=0).mean()


if __name__ == "__main__":
    main(accuracy, growth, paper)
