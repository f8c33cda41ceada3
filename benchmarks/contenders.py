"""What polytask is measured against on the suite's tables, and polytask itself.

Each takes training rows, test rows and the table's description, and gives every target's test predictions: numbers, or
a column of probabilities for each class in sorted order. Libraries are imported where they are used, since AutoGluon
has an environment of its own.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold
from tables import fit_settings

SECONDS, LEAST_SECONDS = 30, 10  # AutoGluon's for a table, which is about what `auto` takes, and for a target
FOLDS = 5
RATE, COLUMNS, PATIENCE, ROUNDS = 0.06, 0.7, 25, 2000

Predictions = dict[str, np.ndarray]


def inputs_of(train: pd.DataFrame, test: pd.DataFrame, about: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Categories are marked as such, and a date becomes the parts that polytask makes of it."""
    x = pd.concat([train, test], ignore_index=True).drop(columns=[*about["targets"], *about["drop"]])
    for name in x.select_dtypes("datetime"):
        date = x.pop(name)
        x[f"{name}_trend"] = (date - date.min()).dt.days
        for part in ("day", "month", "weekday"):
            x[f"{name}_{part}"] = getattr(date.dt, part)
    for name in {*x.select_dtypes(exclude="number"), *about.get("categorical", [])}:
        x[name] = x[name].map(str).astype("category")
    return x[: len(train)], x[len(train) :]


def folds_of(rows: pd.DataFrame, about: dict[str, Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows come in the order of time where the split is by time, so those folds are blocks of time."""
    if about["split"] == "random":
        return KFold(FOLDS, shuffle=True, random_state=0).split(rows)
    if "group" in about["split"]:
        return GroupKFold(FOLDS).split(rows, groups=rows[about["split"]["group"]])
    return KFold(FOLDS).split(rows)


def _per_task(fit: Callable[..., Any], train: pd.DataFrame, test: pd.DataFrame, about: dict[str, Any]) -> Predictions:
    """For each target, the mean of five models that each stop on their own fold."""
    (x, x_test), predictions = inputs_of(train, test, about), {}
    for target, kind in about["targets"].items():
        labelled = train[target].notna().to_numpy()
        own, y, found = x[labelled], train[target][labelled], []
        classes = [] if kind == "regression" else sorted(y.unique())
        for fits, stops in folds_of(train[labelled], about):
            if classes:  # a model cannot be judged on a class that it has not seen
                stops = stops[y.iloc[stops].isin(y.iloc[fits])]
            model = fit(bool(classes), own.iloc[fits], y.iloc[fits], (own.iloc[stops], y.iloc[stops]))
            if classes:
                chances = pd.DataFrame(model.predict_proba(x_test), columns=model.classes_)
                found.append(chances.reindex(columns=classes, fill_value=0).to_numpy())
            else:
                found.append(model.predict(x_test))
        predictions[target] = np.mean(found, 0)
    return predictions


def _lightgbm(classifies: bool, x: pd.DataFrame, y: pd.Series, stop_on: tuple[pd.DataFrame, pd.Series]) -> Any:
    import lightgbm

    model = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return model(n_estimators=ROUNDS, learning_rate=RATE, colsample_bytree=COLUMNS, n_jobs=1, verbose=-1).fit(
        x, y, eval_set=[stop_on], callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)]
    )


def _catboost(classifies: bool, x: pd.DataFrame, y: pd.Series, stop_on: tuple[pd.DataFrame, pd.Series]) -> Any:
    import catboost

    model = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    return model(ROUNDS, RATE, rsm=COLUMNS, thread_count=1, allow_writing_files=False, verbose=False).fit(
        x, y, cat_features=list(x.select_dtypes("category")), eval_set=stop_on, early_stopping_rounds=PATIENCE
    )


def autogluon(train: pd.DataFrame, test: pd.DataFrame, about: dict[str, Any]) -> Predictions:
    """Its best preset for a CPU, told the metric. The targets share the budget, and each gets what the earlier ones left."""
    from autogluon.tabular import TabularPredictor

    metrics = {"regression": "r2", "binary": "roc_auc", "multiclass": "log_loss"}
    (x, x_test), predictions = inputs_of(train, test, about), {}
    deadline = time.perf_counter() + SECONDS
    for done, (target, kind) in enumerate(about["targets"].items()):
        rows = x.assign(**{target: train[target].to_numpy()}).dropna(subset=target)
        seconds = max((deadline - time.perf_counter()) / (len(about["targets"]) - done), LEAST_SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            for limit in (seconds, 3 * seconds, 9 * seconds):  # until it has had the time for a model
                model = TabularPredictor(target, kind, metrics[kind], f"{folder}/{limit:.0f}", verbosity=0)
                with suppress(AssertionError, RuntimeError):
                    model.fit(rows, presets="best_quality", time_limit=limit, num_cpus=1)
                    break
            if kind == "regression":
                predictions[target] = model.predict(x_test).to_numpy()
            else:
                chances = model.predict_proba(x_test)
                predictions[target] = chances.reindex(columns=sorted(rows[target].unique()), fill_value=0).to_numpy()
    return predictions


def ours(words: str, train: pd.DataFrame, test: pd.DataFrame, about: dict[str, Any]) -> Predictions:
    """`words` are settings, as in `model=ple model.dropout=0.2`."""
    import yaml

    import polytask

    settings = fit_settings(about)
    settings["split"]["test"] = 0
    settings |= {key: yaml.safe_load(value) for key, value in (word.split("=") for word in words.split())}
    predicted, predictions = polytask.fit(train, verbose=False, **settings).predict(test), {}
    for target, kind in about["targets"].items():
        if kind == "multiclass":
            predictions[target] = predicted[[f"{target}.{each}" for each in sorted(train[target].unique())]].to_numpy()
        else:
            values = predicted[target].to_numpy()
            predictions[target] = np.column_stack([1 - values, values]) if kind == "binary" else values
    return predictions


PEERS = {"LightGBM": partial(_per_task, _lightgbm), "CatBoost": partial(_per_task, _catboost), "AutoGluon": autogluon}


def contender(name: str) -> Callable[[pd.DataFrame, pd.DataFrame, dict[str, Any]], Predictions]:
    return PEERS.get(name) or partial(ours, name)
