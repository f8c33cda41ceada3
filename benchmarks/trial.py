"""One contender on one split of one of the suite's tables. It needs no polytask, so that it runs beside AutoGluon.

python benchmarks/trial.py CONTENDER TABLE SPLIT
"""

import json
import sys
import time
import warnings
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from contenders import contender
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit
from tables import suite_table

TEST_SHARE = 0.2
MOST_ROWS = 12_000


class Trial(NamedTuple):
    contender: str
    table: str
    split: int
    tuning: bool = False  # scores a part of the training rows, and never sees the test rows
    rows: int = MOST_ROWS  # to train on


def cut(
    rows: pd.DataFrame, about: dict[str, Any], seed: int, most: int | None = MOST_ROWS
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if about["split"] == "random":
        train, test = next(ShuffleSplit(1, test_size=TEST_SHARE, random_state=seed).split(rows))
    elif "group" in about["split"]:
        groups = rows[about["split"]["group"]]
        train, test = next(GroupShuffleSplit(1, test_size=TEST_SHARE, random_state=seed).split(rows, groups=groups))
    else:
        times = rows[about["split"]["time"]]
        rows, last = rows.iloc[times.argsort(kind="stable")], times.quantile(1 - TEST_SHARE)
        train, test = np.split(np.arange(len(rows)), [(times <= last).sum()])
    train = np.sort(np.random.default_rng(seed).permutation(train)[:most])
    return rows.iloc[train].reset_index(drop=True), rows.iloc[test].reset_index(drop=True)


def score(predicted: np.ndarray, labels: pd.Series, classes: list[Any]) -> float | None:
    """R2, or the mean AUC of each class against the rest. None where the rows have one class."""
    predicted, labels = predicted[labels.notna()], labels.dropna()
    if predicted.ndim == 1:
        return float(r2_score(labels, predicted))
    marks = [(labels == each, predicted[:, at]) for at, each in enumerate(classes)]
    aucs = [roc_auc_score(is_it, chances) for is_it, chances in marks if 0 < is_it.mean() < 1]
    return fmean(aucs) if aucs else None


def measure(trial: Trial) -> dict[str, Any]:
    rows, about = suite_table(trial.table)
    train, test = cut(cut(rows, about, 0)[0] if trial.tuning else rows, about, trial.split, trial.rows)
    constant = [name for name in about["targets"] if train[name].value_counts().iloc[1:].sum() < 2]  # in few rows
    targets = {name: kind for name, kind in about["targets"].items() if name not in constant}
    about |= {"targets": targets, "drop": [*about["drop"], *constant]}
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        predictions = contender(trial.contender)(train, test.drop(columns=list(about["targets"])), about)
    seconds = time.perf_counter() - start
    tasks = {name: score(each, test[name], sorted(train[name].dropna().unique())) for name, each in predictions.items()}
    return {"score": fmean(each for each in tasks.values() if each is not None), "seconds": seconds, "tasks": tasks}


if __name__ == "__main__":
    name, table, split = sys.argv[1:]
    print(json.dumps(measure(Trial(name, table, int(split)))))
