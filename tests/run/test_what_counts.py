"""No figure and no choice rests on rows or models that should not count."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score
from support import prepared, quick_fit

import polytask
from polytask.launch.sweep import sweep_score
from polytask.metrics.evidence import evidence_in, says_of, steady_mean

BY_TIME = {"by": "time", "column": "day"}


def days(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame({"day": np.arange(rows) * 1.5, "x": x, "y": x + rng.normal(0, 0.3, rows)})


def with_a_late_task(start):
    frame = days()
    return frame.assign(late=(300 - 2 * frame.x + days(seed=1).y - days(seed=1).x).where(frame.index >= start))


@pytest.mark.parametrize("start", [300, 214], ids=["no labels", "three labels"])
@pytest.mark.parametrize(
    "model", ["ridge", {"name": "auto", "portfolio": ["ridge", "extra_trees"]}], ids=["one", "auto"]
)
def test_a_fold_is_not_scored_on_a_task_that_it_could_not_learn(model, start):
    frame = with_a_late_task(start)
    fitted = quick_fit(frame, ["y", "late"], split=BY_TIME, model=model, folds=5)
    assert fitted.metrics["cv"]["late"]["r2"] > 0.9 and fitted.metrics["val"]["late"]["r2"] > 0.9
    unscored = sum(fold["tasks"]["late"]["r2"] is None for fold in fitted.metrics["folds"])
    assert unscored == (4 if start == 300 else 3)
    assert fitted.metrics["cv"]["y"]["rows"] == 425
    bounds = fitted.predict(frame[-50:], coverage=0.9)
    assert 0.7 < (bounds["late.high"] - bounds["late.low"]).median() < 1.6  # the noise alone makes 0.99


@pytest.mark.slow
def test_a_comparison_leaves_those_folds_out_too():
    frame = with_a_late_task(300)
    found = polytask.compare(frame, ["y", "late"], models=["ridge"], split=BY_TIME, folds=5, verbose=False)
    assert found["models"]["ridge"]["val_score"] > 0.85


def test_evidence_counts_rows_and_the_cases_of_a_rare_event():
    assert evidence_in(np.arange(1000.0)) == pytest.approx(1000, rel=0.001)
    assert evidence_in(np.arange(10_000) < 25) == pytest.approx(4 * 25, rel=0.02)
    assert evidence_in(np.arange(1000.0), np.arange(1000) < 200) == pytest.approx(200, rel=0.01)
    assert evidence_in(np.ones(50)) == evidence_in(np.empty(0)) == 0


def test_tasks_with_enough_or_with_as_many_labels_count_alike():
    assert says_of([100, 5000]).tolist() == says_of([20, 30]).tolist() == [1, 1]
    assert steady_mean([0.2, -4], [20, 30]) == pytest.approx(-1.9)
    assert steady_mean([0.9, -2000], [200, evidence_in(np.array([0.1, 0.2]))]) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("few", ["numbers", "events"])
@pytest.mark.slow
def test_a_tiny_task_does_not_pick_the_checkpoint(few):
    frame, rng = days(1200), np.random.default_rng(3)
    frame["y"] = np.sin(2 * frame.x) + rng.normal(0, 0.1, 1200)
    frame["few"] = pd.Series(rng.normal(size=14)) if few == "numbers" else rng.permutation(1200) < 6
    for seed in range(2):
        model = quick_fit(frame, ["y", "few"], epochs=25, drop=["day"], seed=seed, split={"seed": seed})
        assert model.metrics["test"]["y"]["r2"] > 0.93


def test_a_column_in_where_is_an_input_only_if_it_is_given_a_role():
    frame = days().assign(state=lambda rows: np.where(rows.index % 5, np.where(rows.y > 0, "won", "lost"), "open"))
    tasks = [{"name": "won", "label": "y > 0", "where": "STATE <> 'open'"}]
    data = prepared(frame, tasks=tasks)
    assert "state" not in data.transform.columns and "where" in data.left_out["state"]
    assert "state" in prepared(frame, tasks=tasks, categorical=["state"]).transform.columns
    model = quick_fit(frame, tasks=tasks, model="ridge")
    assert len(model.predict(frame[["day", "x"]])) == 600 and model.evaluate(frame)["tasks"]["won"]["rows"] == 480


@pytest.mark.parametrize(("split", "folds"), [("cv", 4), ("val", 0)])
def test_rows_are_scored_by_thresholds_that_other_rows_chose(split, folds):
    """On noise, the best cut for the same rows beats deciding yes for all. An honest one does not."""
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.random((400, 12)) < 0.1).add_prefix("t")
    frame = pd.DataFrame(rng.normal(size=(400, 4))).add_prefix("x").join(labels)
    settings = {"model": "extra_trees", "folds": folds, "tune_thresholds": True, "split": {"val": 0.3}}
    model = quick_fit(frame, list(labels), run_dir="run", **settings)
    rows = pd.read_parquet(f"run/predictions/{split}.parquet")
    reported, flattered, all_yes = (
        np.mean([f1_score(rows[f"{task}.label"], decide(task)) for task in labels])
        for decide in (
            lambda task: rows[f"{task}.decision"],
            lambda task: rows[task] >= model.thresholds[task],
            lambda task: rows[task] >= 0,
        )
    )
    assert model.metrics["summary"][split]["mean"]["f1"] == pytest.approx(reported)
    assert reported < all_yes < flattered


def test_init_keeps_tuned_thresholds_unless_it_tunes_again():
    first, second = (days(seed=seed).assign(y=lambda rows: rows.y > 1) for seed in range(2))
    old = quick_fit(first, ["y"], tune_thresholds=True, run_dir="old")
    kept, tuned = (quick_fit(second, init="old", tune_thresholds=again) for again in (False, True))
    assert kept.thresholds == old.thresholds != tuned.thresholds and "y.decision" in kept.predict(second)


@pytest.mark.parametrize("model", ["lightgbm", "shared_bottom"])
def test_a_task_that_begins_in_the_validation_period_is_learned(model):
    frame = days().assign(shop=lambda rows: np.where((rows.index > 440) & (rows.index % 2), "new", "old"))
    fitted = quick_fit(frame, ["y"], task_column="shop", split=BY_TIME, model=model, epochs=15)
    assert fitted.metrics["test"]["new"]["r2"] > 0.6 and fitted.metrics["test"]["new"]["rows"] == 45
    assert any(stage.startswith("refit") for stage in fitted.metrics["train"]["best_epochs"])


def test_so_is_a_target():
    fitted = quick_fit(with_a_late_task(440), ["y", "late"], split=BY_TIME, model="ridge")
    assert fitted.metrics["test"]["late"]["r2"] > 0.9


def test_a_tiny_task_does_not_pick_a_sweeps_or_a_comparisons_best():
    frame = days(1500).assign(few=pd.Series(np.random.default_rng(1).normal(size=21)))
    metrics = quick_fit(frame, ["y", "few"], model="ridge").metrics
    assert sweep_score(metrics) == pytest.approx(metrics["val"]["y"]["r2"], abs=0.02)
    assert metrics["summary"]["val"]["score"] < 0.6
    found = polytask.compare(frame, ["y", "few"], models=["ridge"], folds=0, verbose=False)
    assert found["models"]["ridge"]["val_score"] > 0.85
