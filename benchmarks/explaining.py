"""How accurate `explain` is, and what it costs.

    python benchmarks/explaining.py [exact] [wide] [speed]

An error is the mean absolute error of a contribution, as a share of the mean absolute contribution, averaged over outputs.
"""

import time
from itertools import product
from math import comb

import numpy as np
import pandas as pd
from common import header, main, plain, row, run, train
from scipy.special import logit
from tables import suite_table

import polytask
from polytask.predictor.explaining.shapley import Explainer
from polytask.tables.datasets.census import census
from polytask.tables.scoring import opened, stream_inputs

TABLE_ROWS, EXPLAINED_ROWS, BACKGROUND_ROWS = 4000, 8, 2000
MORE_PATHS = 16  # times as many, in the reference for a wide table
SHORTER = {"lightgbm": ["model.rounds=150"]}  # the references take a million predictions


def fitted(name: str, model: str, columns: int | None = None) -> tuple[polytask.Predictor, pd.DataFrame, pd.DataFrame]:
    """A model of a table's first inputs and its last two targets, with its training rows and some test rows."""
    frame, about = suite_table(name)
    frame = frame.sample(frac=1, random_state=0, ignore_index=True)[:TABLE_ROWS]
    inputs = [column for column in frame if column not in (*about["targets"], *about["drop"])][:columns]
    targets = list(about["targets"])[-2:]
    words = ("data=table", f"data.targets=[{','.join(targets)}]", f"model={model}", *SHORTER.get(model, ()))
    folder = run(*plain(*words), frames={"path": frame[inputs + targets]}, about=f"{name} {columns}")
    val, test = (pd.read_parquet(folder / "predictions" / f"{split}.parquet")["_row"] for split in ("val", "test"))
    return polytask.load(folder), frame[inputs].drop(index=[*val, *test]), frame[inputs].loc[test[:EXPLAINED_ROWS]]


def error(found: np.ndarray, true: np.ndarray) -> str:
    """Of contributions [rows, columns, outputs]."""
    return f"{np.mean(np.abs(found - true).mean((0, 1)) / np.abs(true).mean((0, 1))):.1%}"


def enumerated(model: polytask.Predictor, own: pd.Series, others: pd.DataFrame, outputs: list[str]) -> np.ndarray:
    """Shapley's formula over all subsets, through `predict`: [columns, outputs]."""
    subsets = np.array(list(product([False, True], repeat=others.shape[1])))
    mixed = pd.concat([others.assign(**own[subset].to_dict()) for subset in subsets])
    predicted = model.predict(mixed)[outputs].to_numpy()
    if model.schema.targets[0].has_classes:
        predicted = logit(predicted.clip(1e-300, 1 - 1e-16))
    worth = predicted.reshape(len(subsets), len(others), -1).mean(1)
    columns, other_members = others.shape[1], subsets.sum(1, keepdims=True) - subsets
    weights = np.where(subsets, 1, -1) / (columns * np.vectorize(comb)(columns - 1, other_members))
    return weights.T @ worth


def exact() -> None:
    """Against enumeration, on each table's first six inputs. The background is training rows, each column shuffled."""
    models = ("ridge", "ple", "lightgbm")
    header("table", *models)
    for name in ("gas_turbine", "bike_sharing", "ai4i", "myocardial"):
        cells = []
        for model_name in models:
            model, training, rows = fitted(name, model_name, 6)
            training = training if model_name == "ridge" else training[:BACKGROUND_ROWS]
            others = pd.DataFrame(
                {c: training[c].sample(frac=1, random_state=n).values for n, c in enumerate(training)}
            )
            explained = model.explain(rows)
            found = np.stack([frame[list(others)] for frame in explained.values()], 2)
            true = np.stack([enumerated(model, own, others, list(explained)) for _, own in rows.iterrows()])
            cells.append(error(found, true))
        row([name, *cells])


def wide() -> None:
    """With all inputs, against the same estimate from many more paths."""
    models = ("ple", "lightgbm")
    header("table", "columns", "paths", *models)
    for name in ("steel_faults", "scm20d", "myocardial", "osales"):
        cells = []
        for model_name in models:
            model, _, rows = fitted(name, model_name)
            with opened(rows, model.transform, {}) as table:
                (inputs,) = stream_inputs(table, model.schema, model.transform)
            explainer = Explainer(model)
            reference = Explainer(model, pairs=MORE_PATHS * len(explainer.paths) // 2)
            cells.append(error(explainer(inputs)[:, :-1].numpy(), reference(inputs)[:, :-1].numpy()))
        row([name, len(explainer.columns), len(explainer.paths), *cells])


def seconds_per_thousand(model: polytask.Predictor, rows: pd.DataFrame) -> str:
    start = time.process_time()
    model.explain(rows)
    return f"{(time.process_time() - start) * 1000 / len(rows):.0f}"


def speed() -> None:
    header("table", "model", "columns", "rows timed", "CPU seconds for 1,000 rows")
    rows = pd.read_parquet(census()["test_path"])
    for name, count in {"ple": 1000, "ridge": 1000, "lightgbm": 200}.items():
        model = train(f"model={name}", *["trainer.max_epochs=2"] * (name == "ple"))
        row(["census", name, len(model.transform.columns), count, seconds_per_thousand(model, rows[:count])])
    for table, name, count in (("osales", "ple", 200), ("ai4i", "random_forest", 50), ("gas_turbine", "mtgp", 20)):
        model, training, _ = fitted(table, name)
        row([table, name, len(model.transform.columns), count, seconds_per_thousand(model, training[:count])])


if __name__ == "__main__":
    main(exact, wide, speed)
