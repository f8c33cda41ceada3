"""Seconds from two Parquet files to a fixed validation AUC, beside DeepCTR-Torch, torch-rechub and LightGBM.

    python benchmarks/time_to_auc.py

Every tool has its default settings (torch-rechub has none, so those of its examples) and all cores. Its clock covers
reading, encoding, training and validating, but not its imports. It stops at the first validation whose mean AUC
reaches the goal: for the networks after an epoch, for LightGBM after ten rounds of each task's model.
The goals are ones that the neural peers can reach.
"""

import contextlib
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import lightgbm
import lightning
import numpy as np
import pandas as pd
import torch
from common import header, row
from sklearn.metrics import roc_auc_score
from tables import FOLDER, suite_table
from torch.utils.data import DataLoader
from torch_rechub.basic.features import DenseFeature, SparseFeature
from torch_rechub.models.multi_task import PLE as RECHUB_PLE
from torch_rechub.trainers import MTLTrainer
from torch_rechub.utils.data import TorchDataset

import polytask
from polytask.tables.datasets.census import census

with patch("threading.Thread"):  # importing it would start a version check over the network
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import PLE as DEEPCTR_PLE

MOST_VALIDATIONS = 5
CENSUS_CODES = ["industry_code", "occupation_code", "own_business", "veterans_benefits", "year"]


class Job(NamedTuple):
    train: Path
    val: Path
    targets: list[str]
    categorical: list[str]  # beside the columns of text
    goal: float


def written(rows: pd.DataFrame, folder: Path) -> tuple[Path, Path]:
    """The last 15% validate."""
    paths, cut = (folder / "train.parquet", folder / "val.parquet"), int(0.85 * len(rows))
    rows[:cut].to_parquet(paths[0], index=False)
    rows[cut:].to_parquet(paths[1], index=False)
    return paths


def census_job(folder: Path) -> Job:
    rows = pd.read_parquet(census()["path"]).drop(columns="instance_weight")
    rows["income"] = rows.income.eq("50000+.").astype(int)
    rows["never_married"] = rows.pop("marital_status").eq("Never married").astype(int)
    return Job(*written(rows, folder), ["income", "never_married"], CENSUS_CODES, 0.965)


def kuairand_job(folder: Path) -> Job:
    """In the order of time, and joined beforehand, since the peers cannot join."""
    (rows, about), targets = suite_table("kuairand"), ["is_click", "long_view", "is_like"]
    for side in about["tables"].values():
        rows = rows.merge(pd.read_parquet(FOLDER / side["file"]), how="left", on=side["key"])
    rows = rows.sort_values("time", kind="stable").select_dtypes(exclude="datetime")
    rows = rows.drop(columns=[name for name in about["targets"] if name not in targets]).astype(
        dict.fromkeys(targets, int)
    )
    return Job(*written(rows, folder), targets, about["categorical"], 0.72)


def encoded(job: Job) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int], list[str]]:
    """As the peers' examples do it, with pandas. Also gives each category column's size, and the numbers' names."""
    train, val = pd.read_parquet(job.train), pd.read_parquet(job.val)
    rows, sizes = pd.concat([train, val], ignore_index=True), {}
    for name in dict.fromkeys([*rows.select_dtypes(exclude="number"), *job.categorical]):
        rows[name], values = pd.factorize(rows[name], use_na_sentinel=False)
        sizes[name] = len(values)
    numbers = [name for name in rows if name not in sizes and name not in job.targets]
    rows[numbers] = ((rows[numbers] - rows[numbers].mean()) / rows[numbers].std()).fillna(0).astype("float32")
    return rows[: len(train)], rows[len(train) :], sizes, numbers


def deepctr(job: Job) -> Iterator[float]:
    train, val, sizes, numbers = encoded(job)
    features = [SparseFeat(*each) for each in sizes.items()] + list(map(DenseFeat, numbers))
    model = DEEPCTR_PLE(features, task_types=["binary"] * len(job.targets), task_names=job.targets)
    model.compile("adam", ["binary_crossentropy"] * len(job.targets))
    while True:
        model.fit(dict(train.items()), train[job.targets].to_numpy(), verbose=0)
        yield roc_auc_score(val[job.targets], model.predict(dict(val.items()), 4096))


def rechub(job: Job) -> Iterator[float]:
    train, val, sizes, numbers = encoded(job)
    features = [SparseFeature(*each, 4) for each in sizes.items()] + list(map(DenseFeature, numbers))
    kinds = ["classification"] * len(job.targets)
    model = RECHUB_PLE(features, kinds, 1, 2, 1, {"dims": [16]}, [{"dims": [8]}] * len(kinds))
    trainer, names = MTLTrainer(model, kinds), [*sizes, *numbers]
    rows = TorchDataset({name: train[name].to_numpy() for name in names}, train[job.targets].to_numpy())
    while True:
        trainer.train_one_epoch(DataLoader(rows, 1024, shuffle=True))
        with torch.no_grad():
            predicted = model.eval()({name: torch.tensor(val[name].to_numpy()) for name in names})
        yield roc_auc_score(val[job.targets], predicted.numpy())


def trees(job: Job) -> Iterator[float]:
    train, val, sizes, numbers = encoded(job)
    names, settings = [*sizes, *numbers], {"objective": "binary", "verbose": -1}
    tables = [
        lightgbm.Dataset(train[names], train[each], categorical_feature=list(sizes), params=settings)
        for each in job.targets
    ]
    boosters = [lightgbm.Booster(settings, table) for table in tables]
    while True:
        for booster in boosters * 10:
            booster.update()
        yield roc_auc_score(val[job.targets], np.stack([booster.predict(val[names]) for booster in boosters], 1))


class ReachedError(Exception):
    pass


def ours(job: Job) -> float:
    """The best score, which is the mean AUC."""
    scores = []

    class Stop(lightning.Callback):
        def on_validation_end(self, trainer: lightning.Trainer, _: Any) -> None:
            scores.append(float(trainer.callback_metrics["val/score"]))
            if scores[-1] >= job.goal or len(scores) == MOST_VALIDATIONS:
                raise ReachedError

    settings = {"val_path": job.val, "split": {"test": 0}, "categorical": job.categorical}
    with contextlib.suppress(ReachedError):
        polytask.fit(job.train, job.targets, callbacks=[Stop()], verbose=False, **settings)
    return max(scores)


def until_the_goal(aucs: Callable[[Job], Iterator[float]], most: int = MOST_VALIDATIONS) -> Callable[[Job], float]:
    def best(job: Job) -> float:
        found = 0.0
        for auc in islice(aucs(job), most):
            if (found := max(found, auc)) >= job.goal:
                break
        return found

    return best


TOOLS = {
    "polytask": ours,
    "DeepCTR-Torch": until_the_goal(deepctr),
    "torch-rechub": until_the_goal(rechub),
    "LightGBM": until_the_goal(trees, most=10),  # its default is 100 rounds
}


def main() -> None:
    warnings.simplefilter("ignore")
    polytask.fit(pd.DataFrame({"x": range(100), "y": [0, 1] * 50}) ** 2, "y", verbose=False)  # for its late imports
    header(
        "seconds to a mean validation AUC of", *TOOLS, "the faster neural peer's, over ours", "ours, over LightGBM's"
    )
    missed = False
    for title, job_in in (("census", census_job), ("KuaiRand", kuairand_job)):
        cells, seconds = [], []
        with tempfile.TemporaryDirectory() as folder:
            job = job_in(Path(folder))
            for tool in TOOLS.values():
                torch.manual_seed(0)
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    start, auc = time.perf_counter(), tool(job)
                taken = time.perf_counter() - start
                cells.append(f"{taken:.1f}" if auc >= job.goal else f"not reached: {auc:.3f} after {taken:.0f}")
                seconds.append(taken if auc >= job.goal else np.inf)
        ratios = lead, lag = min(seconds[1:3]) / seconds[0], seconds[0] / seconds[3]
        row([f"{job.goal} on {title}", *cells, *(f"{each:.1f}x" if 0 < each < np.inf else "-" for each in ratios)])
        missed |= not (lead >= 3 and lag <= 1.5)
    sys.exit(missed)


if __name__ == "__main__":
    main()
