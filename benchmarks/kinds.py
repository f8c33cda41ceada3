"""Counts, amounts, ordered classes, quantiles and proportions on real tables, beside LightGBM with the matching objective.

    python benchmarks/kinds.py [counts] [amounts] [ratings] [quantiles] [proportions]

Tables are cut as in suite.py, but keep all their training rows. A figure is the mean over three splits, or three seeds
where the split is by time; KuaiRand has one. LightGBM is the mean of five early-stopped fold models, and `ple` is one
network with default settings. All figures are worked out here, with scikit-learn where it has them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import SEEDS, header, main, row
from contenders import COLUMNS, PATIENCE, RATE, ROUNDS, folds_of, inputs_of
from sklearn import metrics
from tables import FOLDER, fit_settings, suite_table
from trial import cut

import polytask

LEVELS = {".q10": 0.1, "": 0.5, ".q90": 0.9}
TWEEDIE = {"objective": "tweedie", "tweedie_variance_power": 1.5}
LEAST = 1e-3  # of the mean label, under a prediction in a deviance, which has no value for a negative one


@dataclass(frozen=True)
class Case:
    train: pd.DataFrame
    test: pd.DataFrame
    about: dict[str, Any]
    seed: int

    def ours(self, *tasks: Any, **settings: Any) -> pd.DataFrame:
        settings = fit_settings(self.about) | {"tasks": list(tasks), "seed": self.seed} | settings
        settings["split"]["test"] = 0
        settings["drop"] = [*settings["drop"], *self.about["targets"]]
        return polytask.fit(self.train, verbose=False, **settings).predict(self.test)

    def lightgbm(self, target: str, exposure: str | None = None, **objective: Any) -> np.ndarray:
        train = self.train.dropna(subset=target)
        x, x_test = (each.drop(columns=exposure or []) for each in inputs_of(train, self.test, self.about))
        weights = train[exposure].to_numpy() if exposure else np.ones(len(train))
        y, found = train[target].to_numpy() / weights, []
        settings = {"learning_rate": RATE, "feature_fraction": COLUMNS, "seed": self.seed, "verbose": -1, **objective}
        for parts in folds_of(train, self.about):
            fits, stops = (lightgbm.Dataset(x.iloc[rows], y[rows], weight=weights[rows]) for rows in parts)
            stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
            found.append(lightgbm.train(settings, fits, ROUNDS, [stops], callbacks=[stopping]).predict(x_test))
        return np.mean(found, 0) * (self.test[exposure].to_numpy() if exposure else 1)


def cases(rows: pd.DataFrame, about: dict[str, Any], seeds: Sequence[int] = SEEDS) -> Iterator[Case]:
    return (Case(*cut(rows, about, seed, most=None), about, seed) for seed in seeds)


def kuairand() -> Iterator[Case]:
    """The log with its users and videos, and the share of each video that was watched."""
    rows, about = suite_table("kuairand")
    for side in about["tables"].values():
        rows = rows.merge(pd.read_parquet(FOLDER / side["file"]), how="left", on=side["key"])
    rows["watched"] = (rows.play_time_ms / rows.duration_ms.where(rows.duration_ms > 0)).clip(upper=1)
    return cases(rows, about | {"targets": about["targets"] | {"watched": "regression"}, "lists": ["tag"]}, SEEDS[:1])


def hillstrom() -> Iterator[Case]:
    rows = pd.read_csv(FOLDER.parent / "hillstrom" / "hillstrom.csv")
    targets = {"visit": "binary", "conversion": "binary", "spend": "regression"}
    return cases(rows, {"targets": targets, "drop": [], "split": "random"})


class Table:
    """Prints the mean of each contender's figures."""

    def __init__(self, figures: Mapping[str, Callable[[np.ndarray, np.ndarray], float]]) -> None:
        self.figures = figures
        self.found: dict[tuple[str, str], list[list[float]]] = defaultdict(list)

    def add(self, title: str, labels: pd.Series, predictions: Mapping[str, Any]) -> None:
        known = labels.notna().to_numpy()
        for name, predicted in predictions.items():
            pair = labels.to_numpy()[known], np.asarray(predicted)[known]
            self.found[title, name].append([figure(*pair) for figure in self.figures.values()])

    def mean(self, title: str, contender: str, figure: str) -> float:
        return fmean(each[list(self.figures).index(figure)] for each in self.found[title, contender])

    def show(self) -> None:
        header("", "", *self.figures)
        for title, name in sorted(self.found, key=lambda key: [each for each, _ in self.found].index(key[0])):
            row([title, name, *(f"{self.mean(title, name, figure):.4g}" for figure in self.figures)])


def deviance(power: float) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda y, predicted: metrics.mean_tweedie_deviance(y, predicted.clip(LEAST * y.mean()), power=power)


def total(y: np.ndarray, predicted: np.ndarray) -> float:
    return predicted.sum() / y.sum()


def negative(y: np.ndarray, predicted: np.ndarray) -> float:
    return (predicted < 0).mean()


def gini(y: np.ndarray, predicted: np.ndarray) -> float:
    ranks = pd.DataFrame({"predicted": predicted, "y": y}).rank()
    return np.cov(y, ranks.predicted)[0, 1] / np.cov(y, ranks.y)[0, 1]


def as_kind(kind: str, *names: str) -> list[dict[str, Any]]:
    return [{"name": name, "kind": kind} for name in names]


def counts() -> bool:
    table = Table({"Poisson deviance": deviance(1), "predicted / true total": total, "share negative": negative})
    for case in cases(*suite_table("bemtpl97")):
        train, test, name = case.train, case.test, "claim_count"
        predictions = {
            "a constant rate": test.exposure * train[name].sum() / train.exposure.sum(),
            "LightGBM": case.lightgbm(name, "exposure", objective="poisson"),
            "`regression`": case.ours(*as_kind("regression", name))[name],
            "`count`": case.ours({"name": name, "kind": "count", "exposure": "exposure"})[name],
        }
        table.add("bemtpl97", test[name], predictions)
    for case in cases(*suite_table("bike_sharing")):
        ours = {f"`{kind}`": case.ours(*as_kind(kind, *case.about["targets"])) for kind in ("regression", "count")}
        for name in case.about["targets"]:
            predictions = {"LightGBM": case.lightgbm(name, objective="poisson")}
            table.add(
                f"bike_sharing, {name}", case.test[name], predictions | {k: each[name] for k, each in ours.items()}
            )
    table.show()
    ours, theirs = (table.mean("bemtpl97", each, "Poisson deviance") for each in ("`count`", "LightGBM"))
    return ours <= 1.005 * theirs and abs(table.mean("bemtpl97", "`count`", "predicted / true total") - 1) <= 0.03


def amounts() -> bool:
    """Each amount is learned beside the tasks that users would have with it."""
    table = Table(
        {"Tweedie deviance": deviance(1.5), "Gini": gini, "predicted / true total": total, "share negative": negative}
    )
    funnel = ["visit", {"name": "conversion", "given": "visit"}]
    tables = {
        "bemtpl97": (cases(*suite_table("bemtpl97")), "claim_amount", as_kind("count", "claim_count"), None),
        "Hillstrom": (hillstrom(), "spend", funnel, "conversion"),
        "KuaiRand": (kuairand(), "play_time_ms", ["is_click", "long_view", "is_like"], None),
    }
    for title, (its_cases, name, others, given) in tables.items():
        for case in its_cases:
            as_amount = case.ours(*others, {"name": name, "kind": "amount", "given": given})
            predictions = {
                "LightGBM": case.lightgbm(name, **TWEEDIE),
                "`regression`": case.ours(*others, *as_kind("regression", name))[name],
                "`amount`": as_amount[name + ".joint" * bool(given)],
            }
            table.add(title, case.test[name], predictions)
    table.show()
    return all(table.mean(each, "`amount`", "Gini") >= table.mean(each, "`regression`", "Gini") for each in tables)


def ratings() -> bool:
    rows, about = suite_table("wq")
    classes = np.unique(rows[list(about["targets"])])

    def rps(y: np.ndarray, chances: np.ndarray) -> float:
        return metrics.mean_squared_error(y[:, None] <= classes[:-1], chances.cumsum(1)[:, :-1])

    def kappa(y: np.ndarray, chances: np.ndarray) -> float:
        return metrics.cohen_kappa_score(y, classes[chances.argmax(1)], weights="quadratic", labels=classes)

    table = Table({"ranked probability score": rps, "quadratic kappa": kappa})
    for case in cases(rows, about):
        ours = {f"`{kind}`": case.ours(*as_kind(kind, *about["targets"])) for kind in ("multiclass", "ordinal")}
        indexed = case.train.assign(**{name: classes.searchsorted(case.train[name]) for name in about["targets"]})
        for name in about["targets"]:
            trees = Case(indexed, case.test, about, case.seed).lightgbm(
                name, objective="multiclass", num_class=len(classes)
            )
            columns = [f"{name}.{each}" for each in classes]
            table.add("wq", case.test[name], {"LightGBM": trees} | {kind: each[columns] for kind, each in ours.items()})
    table.show()
    ordinal, multiclass = (table.mean("wq", each, "ranked probability score") for each in ("`ordinal`", "`multiclass`"))
    return ordinal < multiclass


def quantiles() -> bool:
    def pinball(y: np.ndarray, predicted: np.ndarray) -> float:
        return fmean(
            metrics.mean_pinball_loss(y, each, alpha=q) for each, q in zip(predicted.T, LEVELS.values(), strict=True)
        )

    table = Table(
        {
            "pinball loss": pinball,
            "between q10 and q90": lambda y, predicted: ((predicted[:, 0] <= y) & (y <= predicted[:, -1])).mean(),
            "share that cross": lambda y, predicted: (np.diff(predicted) < 0).any(1).mean(),
        }
    )
    for case in cases(*suite_table("seoul_temperature")):
        tasks = as_kind("quantile", *case.about["targets"])
        ours = {"`quantile`": case.ours(*tasks), "`quantile`, `folds=5`": case.ours(*tasks, folds=5)}
        for name in case.about["targets"]:
            trees = np.column_stack([case.lightgbm(name, objective="quantile", alpha=q) for q in LEVELS.values()])
            predictions = {title: each[[name + end for end in LEVELS]] for title, each in ours.items()}
            table.add("seoul_temperature", case.test[name], {"LightGBM": trees} | predictions)
    table.show()
    ours, theirs = (table.mean("seoul_temperature", each, "pinball loss") for each in ("`quantile`", "LightGBM"))
    return ours <= 1.03 * theirs


def proportions() -> None:
    def log_loss(y: np.ndarray, predicted: np.ndarray) -> float:
        shares = np.tile(predicted.clip(LEAST, 1 - LEAST), 2)
        return metrics.log_loss(np.repeat([1, 0], len(y)), shares, sample_weight=np.append(y, 1 - y))

    table = Table(
        {"log loss": log_loss, "R2": metrics.r2_score, "share outside 0 to 1": lambda y, p: (abs(p - 0.5) > 0.5).mean()}
    )
    for case in kuairand():
        predictions = {"LightGBM": case.lightgbm("watched", objective="cross_entropy")}
        for kind in ("regression", "proportion"):
            predictions[f"`{kind}`"] = case.ours("is_click", "long_view", "is_like", *as_kind(kind, "watched"))[
                "watched"
            ]
        table.add("KuaiRand", case.test.watched, predictions)
    table.show()


if __name__ == "__main__":
    main(counts, amounts, ratings, quantiles, proportions)
