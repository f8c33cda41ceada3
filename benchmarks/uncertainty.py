"""What `calibrate=true` gains, and what prediction intervals cover. The figures are in docs/results.md.

python benchmarks/uncertainty.py [calibration] [coverage] [refit] [shift]

`calibration` and `shift` read $POLYTASK_DATA/suite. The status is 1 if a coverage misses by more than 2 points.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import header, main, plain, row, run
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from tables import suite_table

import polytask
from polytask.trained.modules.calibrated import uncalibrated

SPLIT_SEEDS = (3, 4, 5)  # the priors were chosen on 0, 1 and 2
CLASS_TABLES = ("myocardial", "emotions", "yeast", "steel_faults", "ai4i")
RARE = 15  # a task with fewer events among the test rows
COVERAGES = (0.5, 0.8, 0.9, 0.95)
PLAIN_TRUNK = {"name": "shared_bottom", "hidden": [96, 32], "dropout": 0, "activation": "relu"}
MODELS: dict[str, dict[str, Any]] = {
    "ridge": {"model": "ridge"},
    "lightgbm": {"model": "lightgbm"},
    "shared_bottom": {"model": PLAIN_TRUNK, "encoder": {"smooth": False}, "trainer": {"max_epochs": 10}},
}
COVERAGE_CASES = [  # title, rows, repeats, settings
    ("ridge", 400, 60, MODELS["ridge"]),
    ("lightgbm", 400, 60, MODELS["lightgbm"]),
    ("shared_bottom", 400, 40, MODELS["shared_bottom"]),
    *((model, 5000, 6, settings) for model, settings in MODELS.items()),
    ("ridge, task column", 1000, 20, {"model": "ridge", "task_column": "site"}),
    ("ridge, weights", 1000, 20, {"model": "ridge", "weight": "weight"}),
]


def fit_with_test_rows(frame: pd.DataFrame, *words: str) -> tuple[polytask.Predictor, pd.DataFrame]:
    folder = run(*plain("data=table", *words), frames={"path": frame})
    return polytask.load(folder), frame.iloc[pd.read_parquet(folder / "predictions/test.parquet")["_row"]]


def listed(key: str, items: Iterable[str]) -> str:
    return f"{key}=[{','.join(items)}]"


def binary_scores(labels: np.ndarray, chances: np.ndarray) -> dict[str, float]:
    log_odds = logit(chances.clip(1e-15, 1 - 1e-15))[:, None]
    slope = LogisticRegression(C=np.inf, max_iter=1000).fit(log_odds, labels).coef_.item()
    return {"log_loss": log_loss(labels, chances), "brier": brier_score_loss(labels, chances), "slope": slope}


def calibration_records(table: str, learner: str, seed: int) -> Iterator[dict[str, Any]]:
    """One for each binary task, before and after."""
    frame, about = suite_table(table)
    tasks = listed("data.tasks", (f"{{name: {name}, kind: {kind}}}" for name, kind in about["targets"].items()))
    words = [f"model={learner}", f"seed={seed}", f"data.split.seed={seed}", "calibrate=true"]
    model, test = fit_with_test_rows(frame, tasks, listed("data.drop", about["drop"]), *words)
    for when, each in {"before": uncalibrated(model), "after": model}.items():
        predicted = each.predict(test)
        for name in (name for name, kind in about["targets"].items() if kind == "binary"):
            labels = test[name].to_numpy(int)
            if events := min(labels.sum(), (1 - labels).sum()):
                scores = binary_scores(labels, predicted[name].to_numpy())
                yield {"task": name, "seed": seed, "when": when, "events": events, **scores}


def calibration() -> None:
    header("table", "model", "log loss", "Brier score", "median slope", "worst rare task: log loss")
    for table in CLASS_TABLES:
        for learner in ("ple", "ridge", "lightgbm", "random_forest"):
            records = pd.DataFrame([each for seed in SPLIT_SEEDS for each in calibration_records(table, learner, seed)])
            overall = records.groupby("when").agg({"log_loss": "mean", "brier": "mean", "slope": "median"})
            cells = [
                f"{overall[name]['before']:.{digits}f} → {overall[name]['after']:.{digits}f}"
                for name, digits in {"log_loss": 4, "brier": 4, "slope": 2}.items()
            ]
            is_rare = records.groupby("task")["events"].transform("mean") < RARE
            rare = records[is_rare].pivot_table("log_loss", "task", "when")
            worst = rare.loc[(rare["after"] / rare["before"]).idxmax()] if len(rare) else None
            row([table, learner, *cells, "" if worst is None else f"{worst['before']:.4f} → {worst['after']:.4f}"])


def simulated(rows: int, seed: int) -> pd.DataFrame:
    """`wind` and `site` change the noise, and not the mean."""
    rng = np.random.default_rng([seed, rows])
    frame = pd.DataFrame(rng.normal(size=(rows, 5)), columns=["a", "b", "c", "d", "wind"])
    frame["site"], frame["weight"] = rng.choice(["quiet", "usual", "loud"], rows), rng.lognormal(0, 0.7, rows)
    deviation = np.exp(frame.wind / 2) * frame.site.map({"quiet": 0.3, "usual": 0.6, "loud": 1.5})
    return frame.assign(y=2 * frame.a + np.sin(2 * frame.b) + frame.c * frame.d + deviation * rng.normal(size=rows))


def covered(model: polytask.Predictor, rows: pd.DataFrame, coverage: float, weights: Any = None) -> float:
    """In percent, as the mean over the model's targets."""
    found, names = model.predict(rows, coverage=coverage), [target.name for target in model.schema.targets]
    inside = [rows[name].between(found[f"{name}.low"], found[f"{name}.high"]) for name in names]
    return 100 * float(np.average(inside, axis=1, weights=weights).mean())


def coverage_row(title: str, rows: int, repeats: int, weight: str | None = None, **settings: Any) -> bool:
    """Each repeat has new rows to train, validate and test on."""
    found = []
    for seed in range(repeats):
        tasks, new = [{"name": "y", "weight": weight}], simulated(4000, seed)
        model = polytask.fit(simulated(rows, seed), tasks=tasks, seed=seed, verbose=False, **settings)
        found.append([covered(model, new, each, new[weight] if weight else None) for each in COVERAGES])
    means, errors = np.mean(found, 0), np.std(found, 0, ddof=1) / repeats**0.5
    row([title, round(0.15 * rows), repeats, *(f"{m:.1f} ± {e:.1f}" for m, e in zip(means, errors, strict=True))])
    return bool(np.abs(means - 100 * np.array(COVERAGES)).max() <= 2)


def coverage() -> bool:
    header("model", "validation rows", "repeats", *map(str, COVERAGES))
    met = [coverage_row(title, rows, repeats, **settings) for title, rows, repeats, settings in COVERAGE_CASES]
    return all(met)


def refit() -> None:
    """On the same tables as the large cases of `coverage`."""
    header("model", "validation rows", "repeats", *map(str, COVERAGES))
    for model, settings in MODELS.items():
        coverage_row(f"{model}, refit", 5000, 6, refit=True, **settings)


def shift() -> None:
    """The first two targets of tables whose rows are not exchangeable, at a coverage of 0.9."""
    header("table", "model", "random split", "its own split", "validated at random, tested on its own")
    for table in ("gas_turbine", "bike_sharing", "seoul_temperature", "scm20d"):
        frame, about = suite_table(table)
        targets, ((by, column),) = list(about["targets"])[:2], about["split"].items()
        frame = frame.dropna(subset=[*targets, column])
        dropped = [*about["drop"], *list(about["targets"])[2:]]
        for learner in ("ridge", "lightgbm"):
            words = [listed("data.targets", targets), listed("data.drop", dropped), f"model={learner}"]
            own, later = fit_with_test_rows(frame, *words, f"data.split.by={by}", f"data.split.column={column}")
            careless, _ = fit_with_test_rows(frame.drop(later.index), *words, "data.split.test=0")
            cases = [fit_with_test_rows(frame, *words), (own, later), (careless, later)]
            row([f"{table}, by {by}", learner, *(f"{covered(model, test, 0.9):.1f}" for model, test in cases)])


if __name__ == "__main__":
    main(calibration, coverage, refit, shift)
