"""Known labels, bounds, survival, molecules and labels in long form.

    pip install chemprop==2.2.4  # for the part chemprop only
    POLYTASK_DATA=DIR python benchmarks/sparse.py [known] [simulated] [bounds] [survival] [rare] [molecules] [chemprop] [long]

A table is split 80/20 at random, unless it names its own test rows. Each model holds out what it needs of the 80%.
A LightGBM baseline is the mean of five models for each task, each stopped on the fifth that it has not trained on.
"""

import subprocess
import sys
import tempfile
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import header, main, row
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv
from tables import suite_table

import polytask
from polytask.columns.encoding import Texts
from polytask.columns.molecules import molecule_vectors
from polytask.metrics.values import task_metrics
from polytask.tasks import Task

SPLITS = range(5)
WITHOUT_LIMIT = {"name": "auto", "seconds": 3600}  # so that the figures do not depend on the machine
# It reads bounds as pandas 2 allowed.
CHEMPROP = """import pandas
pandas.DataFrame.applymap = lambda frame, function: frame.map(lambda cell: function(str(cell)))
from chemprop.cli.main import main
main()"""
SIZES = {"under 100": (0, 100), "100 to 299": (100, 300), "300 and more": (300, np.inf)}  # an assay's training rows


def split(name: str, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    frame, about = suite_table(name)
    if "part" in frame:
        return *(frame[frame.part == part].drop(columns="part") for part in ("train", "test")), about
    return *train_test_split(frame, test_size=0.2, random_state=seed), about


def fit(train: pd.DataFrame, model: Any = WITHOUT_LIMIT, **settings: Any) -> polytask.Predictor:
    settings = {"split": {"test": 0}} | ({"molecules": ["smiles"]} if "smiles" in train else {}) | settings
    return polytask.fit(train, model=model, verbose=False, **settings)


def inputs_of(frame: pd.DataFrame, targets: list[str]) -> np.ndarray:
    if "smiles" not in frame:
        return frame.drop(columns=targets).to_numpy(float)
    vectors, positions = molecule_vectors(Texts.of(frame.smiles.tolist()), "value")
    return np.stack(vectors).astype(np.float32)[positions]


def boosted(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the out-of-fold predictions, and those for the new rows."""
    rows, held_out, predicted = np.flatnonzero(~np.isnan(y)), np.full(len(y), np.nan), []
    settings = {"learning_rate": 0.05, "feature_fraction": 0.7, "verbosity": -1, "early_stopping_round": 30}
    settings["min_data_in_leaf"] = min(max(len(rows) // 10, 2), 20)
    for trains, stops in KFold(5, shuffle=True, random_state=0).split(rows):
        train, val = (lightgbm.Dataset(x[rows[own]], y[rows[own]]) for own in (trains, stops))
        booster = lightgbm.train(settings, train, 2000, [val])
        held_out[rows[stops]] = booster.predict(x[rows[stops]])
        predicted.append(booster.predict(new))
    return held_out, np.mean(predicted, 0)


def r2(labels: np.ndarray, predicted: np.ndarray, sides: Any = 0) -> np.ndarray:
    """Scores each column. A prediction on the right side of a bound has no error."""

    def error(guesses: np.ndarray) -> np.ndarray:
        return np.nansum(np.where(sides * (guesses - labels) > 0, 0, guesses - labels) ** 2, 0)

    return 1 - error(predicted) / error(np.nanmean(labels, 0))


def numbers_and_sides(frame: pd.DataFrame, targets: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Reads labels that may be bounds. Those of expansionrx, but for logd, go to a log scale."""
    cells = frame[targets].astype("string")
    numbers = cells.apply(lambda own: own.str.lstrip("<> ")).astype(float)
    sides = cells.apply(lambda own: own.str[0].map({"<": -1, ">": 1})).astype(float).fillna(0).to_numpy()
    if "logd" in targets:
        numbers[targets[1:]] = np.log10(numbers[targets[1:]] + 1)
    return numbers.to_numpy(), sides


def tasks_of(targets: list[str]) -> list[dict[str, Any]]:
    on_logs = {"kind": "log_regression", "offset": 1}
    return [
        {"name": name, "kind": "regression"} | (on_logs if "logd" in targets[:at] else {})
        for at, name in enumerate(targets)
    ]


def score(model: polytask.Predictor, test: pd.DataFrame, hidden: bool = True) -> np.ndarray:
    targets = [task.name for task in model.schema.targets]
    found = model.predict(test.drop(columns=targets) if hidden else test)
    labels, sides = numbers_and_sides(test, targets)
    return r2(labels, found[[task.name + task.main_columns[0] for task in model.schema.targets]].to_numpy(), sides)


@cache
def auto_on(name: str) -> polytask.Predictor:
    """With none known, this is the model that is trained without `known`."""
    train, _, about = split(name)
    return fit(train, tasks=tasks_of(list(about["targets"])), known=list(about["targets"]))


@cache
def lightgbm_on(name: str, with_labels: bool = False) -> tuple[np.ndarray, np.ndarray]:
    train, test, about = split(name)
    targets = list(about["targets"])
    (x, y), (new, known) = ((inputs_of(own, targets), numbers_and_sides(own, targets)[0]) for own in (train, test))

    def seen(inputs: np.ndarray, labels: np.ndarray, task: int) -> np.ndarray:
        return np.hstack([inputs, np.delete(labels, task, 1)]) if with_labels else inputs

    found = [boosted(seen(x, y, task), y[:, task], seen(new, known, task)) for task in range(len(targets))]
    return tuple(np.column_stack(part) for part in zip(*found, strict=True))


def moved_by_residuals(residuals: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Conditions each task's residual on the others', as a normal one."""
    covariance, moved = pd.DataFrame(residuals).cov().fillna(0).to_numpy(), predicted.copy()
    covariance = 0.9 * covariance + 0.1 * np.diag(covariance.diagonal())
    for at, task in np.ndindex(labels.shape):
        others = ~np.isnan(labels[at]) & (np.arange(labels.shape[1]) != task)
        slopes = np.linalg.solve(covariance[others][:, others], covariance[others, task])
        moved[at, task] += slopes @ (labels - predicted)[at, others]
    return moved


def known() -> bool:
    header("mean R2", "LightGBM", "moved by residuals", "labels as inputs", "auto, none known", "auto, known")
    gains = []
    for name in ("soil_nir", "biogen_adme", "expansionrx"):
        train, test, about = split(name)
        (y, _), (labels, sides) = (numbers_and_sides(own, list(about["targets"])) for own in (train, test))
        held_out, alone = lightgbm_on(name)
        baselines = [alone, moved_by_residuals(y - held_out, alone, labels), lightgbm_on(name, True)[1]]
        found = [r2(labels, own, sides).mean() for own in baselines]
        found += [score(auto_on(name), test, hidden).mean() for hidden in (True, False)]
        row([name, *(f"{value:.3f}" for value in found)])
        gains.append(found[-1] - max(found[1:3]))
    return fmean(gains) >= 0.02 and min(gains) >= 0


def treatments(frame: pd.DataFrame, targets: list[str]) -> dict[str, pd.DataFrame]:
    cells = frame[targets].astype("string")
    return {
        "dropped": frame.assign(**cells.mask(cells.apply(lambda own: own.str.match("[<>]", na=False)))),
        "read as numbers": frame.assign(**cells.apply(lambda own: own.str.lstrip("<> "))),
        "as bounds": frame,
    }


def simulated() -> bool:
    """Cuts off the lowest 40% of 4,000 labels, and takes the mean error on new rows whose true mean is below the limit."""
    x = np.random.default_rng(0).normal(size=(24_000, 6))
    mean = x[:, 0] + 0.5 * x[:, 1]
    y, limit = mean + 0.5 * x[:, 5], np.quantile(mean + 0.5 * x[:, 5], 0.4)
    frame = pd.DataFrame(x[:, :5], columns=list("abcde")).assign(y=np.where(y < limit, f"<{limit}", y.astype(str)))
    beyond, holds = np.flatnonzero(mean[4000:] < limit) + 4000, True
    header("bias beyond the limit, in deviations of the label", *treatments(frame, ["y"]))
    for model in ("ple", "ridge", "lightgbm", "extra_trees"):
        models = [fit(own, model, targets=["y"]) for own in treatments(frame[:4000], ["y"]).values()]
        biases = [(own.predict(frame.iloc[beyond]).y.mean() - mean[beyond].mean()) / y.std() for own in models]
        row([model, *(f"{bias:+.3f}" for bias in biases)])
        holds &= abs(biases[-1]) < 0.1
    return holds


def on_clearances(model: polytask.Predictor, test: pd.DataFrame, targets: list[str]) -> list[float]:
    """Returns the mean `tobit_r2` and R2 of the three clearances, which have most of the bounds."""
    task, predicted = Task(name="y", kind="regression", has_bounds=True), model.predict(test)
    (labels, sides), found = numbers_and_sides(test, targets), []
    for at in range(2, 5):
        rows = ~np.isnan(labels[:, at])
        logs = predicted[f"{targets[at]}.log10"].to_numpy()
        found.append(task_metrics(task, logs[rows], labels[rows, at], sides=sides[rows, at]))
    return [fmean(own[name] for own in found) for name in ("tobit_r2", "r2")]


def bounds() -> bool:
    """The target is for a random split. The challenge's trains on a third of the bounds, and on 46 labels of one clearance."""
    *challenge, about = split("expansionrx")
    targets, holds = list(about["targets"]), True
    splits = {
        "random": train_test_split(pd.concat(challenge), test_size=0.2, random_state=0),
        "the challenge's": challenge,
    }
    header("expansionrx: mean tobit_r2 (and R2) of the clearances", "split", *treatments(challenge[0], targets))
    for (title, (train, test)), (model, seeds) in product(splits.items(), {"ple": 3, "lightgbm": 1}.items()):
        found = [
            np.mean(
                [
                    on_clearances(fit(own, model, tasks=tasks_of(targets), seed=seed), test, targets)
                    for seed in range(seeds)
                ],
                0,
            )
            for own in treatments(train, targets).values()
        ]
        row([model, title, *("{:.3f} ({:.3f})".format(*own) for own in found)])
        holds &= title != "random" or found[-1][0] == max(own[0] for own in found)
    return holds


def events_of(frame: pd.DataFrame, about: dict[str, Any]) -> dict[str, Any]:
    def happened(cells: pd.Series) -> pd.Series:
        return cells != "alive" if cells.name == "cause" else cells == 1

    return {
        name: Surv.from_arrays(happened(frame[own["event"]]), frame[own["time"]])
        for name, own in about["events"].items()
    }


def survival_tasks(about: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"name": name, "kind": "survival", "label": own["time"], "event": own["event"], "times": [365, 1825]}
        | ({"censored": "alive"} if own["event"] == "cause" else {})
        for name, own in about["events"].items()
    ]


def concordance(labels: np.ndarray, risks: Any) -> float:
    return concordance_index_censored(labels["event"], labels["time"], risks)[0]


def peers_concordance(peer: Any, train: pd.DataFrame, test: pd.DataFrame, about: dict[str, Any]) -> dict[str, float]:
    x = pd.get_dummies(pd.concat([train, test]).drop(columns=list(about["targets"])), drop_first=True).to_numpy(float)
    model = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), peer)
    return {
        name: concordance(events_of(test, about)[name], model.fit(x[: len(train)], labels).predict(x[len(train) :]))
        for name, labels in events_of(train, about).items()
    }


def survival() -> bool:
    header("concordance, five splits", "Cox", "random survival forest", "auto")
    forest = RandomSurvivalForest(100, min_samples_leaf=15, low_memory=True, random_state=0)
    holds = True
    for name in ("framingham", "rotterdam", "flchain"):
        found = []
        for train, test, about in (split(name, seed) for seed in SPLITS):
            risks = fit(train, tasks=survival_tasks(about)).predict(test)
            ours = {event: concordance(labels, risks[event]) for event, labels in events_of(test, about).items()}
            peers = [peers_concordance(peer, train, test, about) for peer in (CoxPHSurvivalAnalysis(0.01), forest)]
            found.append([fmean(own.values()) for own in (*peers, ours)])
        means = np.mean(found, 0)
        row([name, *(f"{value:.4f}" for value in means)])
        holds &= means[-1] >= means[:-1].max() - 0.001
    return holds


def rare() -> bool:
    """Trains on few rows of framingham, and scores its rarest event on all the others."""
    frame, about = suite_table("framingham")
    tasks, holds = survival_tasks(about), True
    header("stroke: concordance, five splits", "Cox", "a network for stroke", "one network for four events")
    for rows in (300, 1000):
        found = []
        for train, test in (train_test_split(frame, train_size=rows, random_state=seed) for seed in SPLITS):
            models = [
                fit(train, "shared_bottom", tasks=own, drop=list(about["targets"])) for own in (tasks[1:2], tasks)
            ]
            ours = [concordance(events_of(test, about)["stroke"], model.predict(test).stroke) for model in models]
            only = about | {"events": {"stroke": about["events"]["stroke"]}}
            found.append([peers_concordance(CoxPHSurvivalAnalysis(0.01), train, test, only)["stroke"], *ours])
        means = np.mean(found, 0)
        row([f"{rows:,} rows", *(f"{value:.3f}" for value in means)])
        holds &= means[-1] > means[-2]
    return holds


def molecules() -> bool:
    header("mean R2 from SMILES", "LightGBM", "auto")
    holds = True
    for name in ("biogen_adme", "expansionrx"):
        _, test, about = split(name)
        labels, sides = numbers_and_sides(test, list(about["targets"]))
        theirs, ours = r2(labels, lightgbm_on(name)[1], sides).mean(), score(auto_on(name), test).mean()
        row([name, f"{theirs:.3f}", f"{ours:.3f}"])
        holds &= ours > theirs
    return holds


def chemprop() -> None:
    """Trains one multi-task network with Chemprop's defaults, and its loss for bounds."""
    header("mean R2 from SMILES", "Chemprop")
    for name in ("biogen_adme", "expansionrx"):
        train, test, about = split(name)
        targets = list(about["targets"])
        (y, signs), (labels, sides) = (numbers_and_sides(own, targets) for own in (train, test))
        cells = np.where(np.isnan(y), "", np.char.add(np.array(["", ">", "<"])[signs.astype(int)], y.astype(str)))
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(cells, train.smiles, targets).to_csv(Path(folder, "train.csv"))
            test[["smiles"]].to_csv(Path(folder, "test.csv"), index=False)
            for command in (
                "train -i train.csv -o run -t regression -l bounded-mse --split-sizes 0.9 0.1 0 --pytorch-seed 0",
                "predict -i test.csv --model-paths run/model_0/best.pt -o predicted.csv",
            ):
                subprocess.run(
                    [sys.executable, "-c", CHEMPROP, *command.split()], cwd=folder, check=True, capture_output=True
                )
            predicted = pd.read_csv(Path(folder, "predicted.csv"))[targets].to_numpy()
        row([name, f"{r2(labels, predicted, sides).mean():.3f}"])


def long() -> bool:
    """Keeps each molecule on one side, and scores the assays that have ten rows on either."""
    frame, _ = suite_table("chembl_long")
    is_test = frame.smiles.isin(train_test_split(frame.smiles.unique().tolist(), test_size=0.2, random_state=0)[1])
    train, test = frame[~is_test], frame[is_test]
    sizes = pd.DataFrame({"train": train.assay.value_counts(), "test": test.assay.value_counts()}).query(
        "train >= 10 and test >= 10"
    )
    test = test[test.assay.isin(sizes.index)]
    by_molecule = {"by": "group", "column": "smiles", "test": 0}
    model = fit(train, "ple", folds=5, targets=["activity"], task_column="assay", split=by_molecule)
    test = test.assign(shared=model.predict(test).activity.to_numpy())
    for assay, rows in test.groupby("assay"):
        own, labels = train[train.assay == assay], rows.activity.to_numpy()
        alone = boosted(inputs_of(own, []), own.activity.to_numpy(), inputs_of(rows, []))[1]
        sizes.loc[assay, ["alone", "shared"]] = r2(labels, alone), r2(labels, rows.shared.to_numpy())
    header("chembl_long: mean R2 by training rows", "assays", "a LightGBM for each", "ple, five folds")
    gains = []
    for title, (least, most) in (SIZES | {"all": (0, np.inf)}).items():
        own = sizes[sizes.train.between(least, most, "left")]
        row([title, len(own), f"{own.alone.mean():.3f}", f"{own.shared.mean():.3f}"])
        gains.append(own.shared.mean() - own.alone.mean())
    return gains[-1] > 0 and gains[0] == max(gains)


if __name__ == "__main__":
    main(known, simulated, bounds, survival, rare, molecules, chemprop, long)
