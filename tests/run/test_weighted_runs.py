"""Every choice on held-out rows uses the weights.

In `coin`, y = 10 z + noise, where z is no input and has weight 9 when it is 1. The weighted mean is 9, the plain one 5.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from support import fitter_for, prepared, quick_fit

import polytask
from polytask.launch.sweep import Sweep
from polytask.metrics.values import main_value, shown
from polytask.report.calibration import calibration_lines
from polytask.strategies import STRATEGIES
from polytask.strategies._rounds import val_score
from polytask.trained.model import scores_on
from polytask.training.stage import Stage

Y, Z = ({"name": name, "weight": "w"} for name in "yz")
WORDS = ["data=table", "data.path=coin.csv", "data.tasks=[{name:y,weight:w}]", "data.drop=[z]", "logger=csv"]


def coin(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    z, (a, b, noise) = rng.integers(0, 2, rows), rng.normal(size=(3, rows))
    return pd.DataFrame({"a": a, "b": b, "z": z, "y": 10 * z + noise, "w": 1 + 8 * z})


@pytest.mark.parametrize(
    "model", ["lightgbm", "random_forest", "ridge", {"name": "mtgp", "steps": 30}, "single_task", "mmoe"], ids=str
)
def test_every_learner_predicts_the_weighted_mean(model):
    predicted = quick_fit(coin(), tasks=[Y, Z], model=model, epochs=4).predict(coin(seed=1))
    assert predicted.y.mean() == pytest.approx(9, abs=0.4) and predicted.y.std() < 1
    assert predicted.z.mean() == pytest.approx(0.9, abs=0.04) and predicted.z.std() < 0.1


def test_small_tasks_of_a_gaussian_process_shrink_toward_the_weighted_mean():
    """A task whose rows have no weight is at the mean of all."""
    frame = coin(300).assign(shop=np.tile(["a", "b", "c"], 100))
    frame.loc[frame.shop == "c", "w"] = 0
    model = quick_fit(frame, tasks=[Y], drop=["z"], task_column="shop", model={"name": "mtgp", "steps": 20})
    assert model.predict(frame[frame.shop == "c"]).y.mean() == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize(
    ("monitor", "column", "best"), [("score", "weighted_score", max), ("y.mae", "y.weighted_mae", min)]
)
def test_the_checkpoint_is_that_of_the_best_weighted_figure(monitor, column, best):
    model = quick_fit(coin(600), tasks=[Y], drop=["z"], epochs=6, monitor=monitor, run_dir="run")
    history = pd.read_csv("run/stages/joint/history.csv", index_col="epoch")
    curve = history[f"val/{column}"]
    assert model.metrics["train"]["best_epochs"]["joint"] == [best(curve.index, key=curve.get)]
    assert (history["val/score"] == history["val/r2/y"]).all()


def test_strategies_judge_by_the_weighted_figure(monkeypatch):
    data = prepared(coin(), tasks=[Y], drop=["z"])
    learner, plain = (
        fitter_for(each, **{"trainer.max_epochs": 1})
        for each in (data, prepared(coin(), targets=["y"], drop=["z", "w"]))
    )
    near_9, near_5 = learner.fit(Stage("weighted")), plain.fit(Stage("plain"))
    assert main_value(scores_on(near_9, data.val).tasks["y"]) > main_value(scores_on(near_5, data.val).tasks["y"])
    assert val_score(learner, "9", near_9) > val_score(learner, "5", near_5)
    monkeypatch.setattr(learner, "fit", lambda stage: near_9 if stage.name == "member-1" else near_5)
    ensemble = STRATEGIES.build({"name": "ensemble", "members": 2, "combine": "weighted"}, learner)
    shares = ensemble.module.weights.flatten()
    assert shares[0] == pytest.approx(26 / 36, abs=0.05)  # their weighted MSEs are 10 and 10 + 4 ** 2


def test_down_sampled_negatives_look_calibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30_000)
    click = rng.random(len(x)) < 1 / (1 + np.exp(3 - x))
    frame = pd.DataFrame({"x": x, "click": 1 * click, "w": np.where(click, 1, 10)})[click | (rng.random(len(x)) < 0.1)]
    tasks = [{"name": "click", "weight": "w"}]
    model = quick_fit(frame, tasks=tasks, model="ridge", tune_thresholds=True, run_dir="run")
    found = model.metrics["val"]["click"]
    assert found["weighted_ece"] < 0.03 and found["ece"] > 0.25
    val = pd.read_parquet("run/predictions/val.parquet")
    labels, weights = val["click.label"], val["click.label_weight"]
    assert found["weighted_log_loss"] == pytest.approx(sk.log_loss(labels, val.click, sample_weight=weights))
    precision, recall, _ = sk.precision_recall_curve(labels, val.click, sample_weight=weights)
    at_the_cut = sk.f1_score(labels, val.click >= model.thresholds["click"], sample_weight=weights)
    assert at_the_cut == pytest.approx(max(2 * precision * recall / (precision + recall).clip(1e-9)))
    assert found["weighted_f1"] == pytest.approx(sk.f1_score(labels, val["click.decision"], sample_weight=weights))
    (line,) = calibration_lines(polytask.load("run").schema, Path("run/predictions/test.parquet"))[0]
    assert np.abs(line.y - line.x).mean() < 0.05


def test_the_terminal_and_the_report_show_both_figures(cli):
    coin().to_csv("coin.csv", index=False)
    _, printed, _ = cli("train", *WORDS, "model=ridge", "hydra.run.dir=run")
    metrics = json.loads(Path("run/metrics.json").read_text())
    for text in (printed, Path("run/report.html").read_text()):
        assert "y (weighted)" in text and all(shown(metrics["test"]["y"][m]) in text for m in ("rmse", "weighted_rmse"))
    assert f"Weighted score: {shown(metrics['summary']['val']['weighted_score'])} validation" in printed


@pytest.mark.slow
def test_a_sweep_ranks_by_the_weighted_score(cli):
    """Without an intercept the prediction stays at the plain mean, which the plain score prefers."""
    coin().assign(y=lambda rows: rows.y - 5).to_csv("coin.csv", index=False)
    swept = ["model=ridge", "model.scale=false", "model.intercept=false,true"]
    assert cli("train", "-m", *WORDS, *swept, "hydra.sweep.dir=sweep")[0] == 0
    assert [entry.overrides["model.intercept"].lower() for entry in Sweep(Path("sweep")).entries()] == ["true", "false"]
    table = pd.read_csv("sweep/sweep.csv")
    assert table.val_weighted_score.is_monotonic_decreasing and table.val_score.is_monotonic_increasing


def test_a_comparison_uses_the_runs_weighted_figures(cli):
    coin().to_csv("coin.csv", index=False)
    assert cli("compare", *WORDS, "models=[ridge]", "seeds=1", "folds=0", "hydra.run.dir=out")[0] == 0
    for found in json.loads(Path("out/compare.json").read_text())["models"].values():
        metrics = json.loads(Path(found["run_dir"], "metrics.json").read_text())
        assert found["val_score"] == pytest.approx(metrics["summary"]["val"]["weighted_score"])
        assert found["tasks"]["y"]["metric"] == "weighted_mse"
        assert found["tasks"]["y"]["mean"] == pytest.approx(metrics["test"]["y"]["weighted_mse"])
