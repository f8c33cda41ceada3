"""A ranker from raw logs, beside torch-rechub and LightGBM on the same rows and columns.

    python benchmarks/ranking.py [among] [films] [kuairand] [daily] [position] [histories]

Settings that a row does not name are the defaults. Everything runs on one thread, except `histories`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import ranking_peers
import torch
from common import header, main, row
from contenders import PEERS
from sklearn.metrics import roc_auc_score
from tables import FOLDER, fit_settings, suite_table
from trial import cut

import polytask
from polytask.core.weighted_metrics import group_auc

COMMONEST = ["is_click", "long_view", "is_like"]
SEEN = {"column": "seen", "like": "item"}


def fit(rows: pd.DataFrame, **settings: Any) -> polytask.Predictor:
    return polytask.fit(rows, verbose=False, **settings)


def among() -> bool:
    """Is the item among 20 earlier ones, of 60?"""
    rng = np.random.default_rng(0)
    seen, item = rng.random((40_000, 60)).argsort(1)[:, :20], rng.integers(60, size=40_000)
    rows = pd.DataFrame({"item": item, "seen": list(seen), "y": (seen == item[:, None]).any(1)})
    header("is the item among the earlier ones?", "AUC")
    for pooling in ("mean", "attention"):
        auc = fit(rows, targets="y", sequences=SEEN | {"pooling": pooling}).metrics["test"]["y"]["auc"]
        row([f"`pooling: {pooling}`", f"{auc:.3f}"])
    return auc >= 0.98


def next_films() -> dict[str, pd.DataFrame]:
    """Each rating but a user's first, and beside it another film, drawn by its popularity in the training rows."""
    log = pd.read_csv(FOLDER.parent / "ml-100k/u.data", sep="\t", names=["user", "item", "rating", "time"])
    log = log.sort_values(["user", "time"], kind="stable")[["user", "item"]].assign(step=range(len(log)))
    log = polytask.history(log, of="item", by="user", time="step", name="seen", length=30).drop(columns="step")
    from_last = log.groupby("user").cumcount(ascending=False)
    part = np.select([from_last < 3, from_last < 6], ["test_path", "val_path"], "train")
    rng, popular = np.random.default_rng(0), log["item"][part == "train"].to_numpy()
    others = log["item"].to_numpy(copy=True)
    while (same := others == log["item"].to_numpy()).any():
        others[same] = rng.choice(popular, same.sum())
    both = pd.concat([log.assign(next=1, part=part), log.assign(item=others, next=0, part=part)], ignore_index=True)
    return {str(name): rows.drop(columns="part") for name, rows in both[both.seen.map(len) > 0].groupby("part")}


def films() -> bool:
    parts = next_films()
    train, settings = parts.pop("train"), {"targets": "next", "categorical": ["user"], **parts}
    data = polytask.TableDataModule(train, sequences=SEEN, **settings).dataset
    din = ranking_peers.din(data, "seen")
    theirs = roc_auc_score(data.test.values, din.predictions)
    header("MovieLens 100K, the next film", "AUC", "rows per second, over DIN's")
    row(["torch-rechub's DIN", f"{theirs:.3f}", "1.0"])
    for pooling in ("mean", "attention"):
        metrics = fit(train, sequences=SEEN | {"pooling": pooling}, **settings).metrics
        auc, speed = metrics["test"]["next"]["auc"], metrics["train"]["rows_per_second"] / din.rows_per_second
        row([f"`pooling: {pooling}`", f"{auc:.3f}", f"{speed:.1f}"])
    return auc >= max(0.81, theirs) and speed >= 3


def kuairand_log() -> tuple[pd.DataFrame, dict[str, Any], dict[str, Any]]:
    """The log, its description, and the settings that join its users and videos."""
    log, about = suite_table("kuairand")
    join = [{"path": str(FOLDER / side["file"]), "key": side["key"]} for side in about["tables"].values()]
    settings = fit_settings(about) | {"join": join, "lists": ["tag"], "group": "user_id"}
    settings["tasks"][-1]["kind"] = "amount"
    return log, about, settings


def kuairand() -> bool:
    """The last fifth of the log is for testing. torch-rechub cannot refit, so ours is shown without that too."""
    log, about, settings = kuairand_log()
    train, test = cut(log, about, 0, None)
    users = pd.factorize(test.user_id)[0]
    header("KuaiRand, AUC / GAUC", *COMMONEST)

    def show(title: str, chances: Any) -> np.ndarray:
        pairs = [(np.asarray(chances[task]), test[task].to_numpy() == 1) for task in COMMONEST]
        found = [(roc_auc_score(y, p), group_auc(p, y, np.ones(len(y)), users)) for p, y in pairs]
        row([title, *("{:.3f} / {:.3f}".format(*each) for each in found)])
        return np.array(found)

    def merged(rows: pd.DataFrame) -> pd.DataFrame:
        for side in settings["join"]:
            rows = rows.merge(pd.read_parquet(side["path"]), how="left", on=side["key"])
        return rows

    others = [task for task in about["targets"] if task not in COMMONEST]
    three = about | {"targets": dict.fromkeys(COMMONEST, "binary"), "drop": others}
    trees = PEERS["LightGBM"](merged(train), merged(test), three)
    peers = [show("LightGBM for each task, five folds", {task: each[:, 1] for task, each in trees.items()})]
    as_numbers = settings | {"tasks": fit_settings(about)["tasks"]}
    data = polytask.TableDataModule(train, test_path=test, **as_numbers).dataset
    peers.append(
        show("torch-rechub's PLE", dict(zip(COMMONEST, ranking_peers.ple(data, [0, 1, 2]).predictions.T, strict=False)))
    )
    show("`ple`, `refit=false`", fit(train, test_path=test, refit=False, **settings).predict(test))
    ours = show("`ple`", fit(train, test_path=test, **settings).predict(test))
    show("`ple`, `folds=5`", fit(train, test_path=test, folds=5, **settings).predict(test))
    return bool((ours >= np.max(peers, 0)).all())


def daily(days: int = 3) -> bool:
    """A model is continued for three days in a row. Each day's is scored on the next day, beside one trained anew.

    The defaults of `init` were chosen on the days before these.
    """
    log, _, settings = kuairand_log()
    settings["split"]["test"] = 0
    day = (log.time - log.time.min().floor("D") - pd.Timedelta(hours=16)).dt.days.clip(0)  # from midnight in Beijing
    titles = ("not updated", "`init`", "trained anew", "time of `init`, over that")
    header("KuaiRand, mean AUC of the three on the next day", *titles)
    found, first = [], day.max() - days
    with tempfile.TemporaryDirectory() as folder:

        def timed(rows: pd.DataFrame, **more: Any) -> tuple[polytask.Predictor, float]:
            start = time.perf_counter()
            return fit(rows, **settings, **more), time.perf_counter() - start

        stale = continued = fit(log[day < first], **settings)
        for today in range(first, day.max()):
            continued.save(folder)
            (continued, short), (anew, long) = timed(log[day == today], init=folder), timed(log[day <= today])
            tomorrow, models = log[day == today + 1], (stale, continued, anew)
            aucs = [roc_auc_score(tomorrow[COMMONEST], each.predict(tomorrow)[COMMONEST]) for each in models]
            found.append((aucs[2] - aucs[1], short / long))
            row([f"day {today + 1}", *(f"{each:.4f}" for each in aucs), f"{short / long:.2f}"])
    return bool((np.mean(found, 0) <= (0.003, 0.2)).all())


def position() -> bool:
    """An earlier ranker put the popular of 200 items first, and a click needs both relevance and a look."""
    rng, shown = np.random.default_rng(0), 10
    relevance, popularity = rng.uniform(0.1, 0.9, 200), rng.normal(size=200)
    items = rng.random((6000, 200)).argsort(1)[:, :shown]
    items = np.take_along_axis(items, (rng.normal(size=items.shape) - 1.5 * popularity[items]).argsort(1), 1)
    clicks = rng.random(items.shape) < relevance[items] / np.arange(1, shown + 1)
    log = pd.DataFrame(
        {"item": items.ravel(), "position": np.tile(np.arange(shown), len(items)), "click": clicks.ravel()}
    )
    header("a generated position effect", "rank correlation with the true relevance")
    found = []
    for key in ("drop", "bias"):
        model = fit(log, targets="click", categorical="item", **{key: "position"})
        found.append(model.predict({"item": list(range(200))}).click.corr(pd.Series(relevance), "spearman"))
        row([f"`data.{key}=[position]`", f"{found[-1]:.3f}"])
    return bool(found[1] > found[0])


def histories() -> bool:
    """`polytask history` from Parquet to Parquet, with 100 rows for a user and 50 items kept."""
    header("`polytask history`, rows", "seconds", "peak memory, GB")
    found = []
    for rows in (1_000_000, 10_000_000):
        rng = np.random.default_rng(0)
        log = pd.DataFrame({"user": rng.integers(rows // 100, size=rows), "item": rng.integers(50_000, size=rows)})
        with tempfile.TemporaryDirectory() as folder:
            log.assign(at=rng.integers(10**9, size=rows)).to_parquet(Path(folder, "log.parquet"))
            del log
            words = "history log.parquet --of item --by user --time at --name seen -o out.parquet"
            start = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-m", "polytask", *words.split()], cwd=folder, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                return False
        found.append((time.perf_counter() - start, usage.ru_maxrss / 1e6))
        row([f"{rows:,}", *(f"{each:.1f}" for each in found[-1])])
    return bool((np.divide(*found[::-1]) <= 12).all())


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(among, films, kuairand, daily, position, histories)
