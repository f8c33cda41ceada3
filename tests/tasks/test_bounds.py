"""Labels such as <0.5, and regression on a log scale."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from support import assert_export_matches, prepared, quick_fit

import polytask
from polytask import PolytaskError
from polytask.core.bounds import drawn, expected, noise_of, surprise
from polytask.metrics.values import selection_value, task_metrics
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec
from polytask.tasks import Task

RNG = np.random.default_rng(0)


def cut_off(rows=2000, noise=0.5):
    """The lowest 40% of `y` are only known to be low."""
    x = np.random.default_rng(1).normal(size=(rows, 3))
    y = x[:, 0] + noise * x[:, 2]
    limit = np.quantile(y, 0.4)
    return pd.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "y": np.where(y < limit, f"< {limit:.4f}", y.round(4).astype(str))}
    )


@pytest.mark.parametrize("side", [-1, 1])
def test_the_likelihood_the_mean_and_the_draws_are_those_of_a_truncated_normal(side):
    predicted, noise = torch.tensor([-3.0, 0.0, 0.4, 3.0]).double(), torch.tensor(0.7, dtype=torch.float64)
    given = (predicted, torch.full_like(predicted, 0.2), torch.full((4,), side), noise)
    edge = ((0.2 - predicted) / noise).numpy()
    beyond = stats.truncnorm(*((edge, np.inf) if side > 0 else (-np.inf, edge)), predicted, 0.7)
    assert surprise(*given).tolist() == pytest.approx(-stats.norm.logcdf(-side * edge))
    assert expected(*given).tolist() == pytest.approx(beyond.mean())
    draws = drawn(*(part.repeat(5000) for part in given[:3]), noise, torch.Generator().manual_seed(0)).view(-1, 4)
    assert draws.mean(0).tolist() == pytest.approx(beyond.mean(), abs=0.03) and (side * (draws - 0.2) >= 0).all()


def test_the_noise_is_found_although_half_of_the_labels_are_bounds():
    predicted = torch.tensor(RNG.normal(size=20_000))
    labels = predicted + 0.3 * torch.tensor(RNG.normal(size=20_000))
    assert noise_of(predicted, labels.clamp_min(0), -(labels < 0).int()).item() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "ridge"},
        {"model": "lightgbm"},
        {"model": {"name": "shared_bottom", "members": 2}, "epochs": 12, "optimizer": {"lr": 0.01}},
    ],
    ids=["ridge", "lightgbm", "network"],
)
def test_predictions_are_unbiased_beyond_the_limit(settings):
    """There, reading a bound as its number is 0.8 too high, and dropping it 1.1. Trees keep a little, being flat at the edge."""
    frame = cut_off()
    model, beyond = quick_fit(frame, "y", **settings), frame[frame.a.between(-1.5, -0.4)]
    assert abs((model.predict(beyond).y - beyond.a).mean()) < (0.15 if settings["model"] == "lightgbm" else 0.1)


def test_streamed_rows_keep_their_sides(tmp_path):
    frame, spec = cut_off(300), TableSpec(targets=["y"], streaming=True)
    streamed, held = (prepare(spec, {"path": frame}, shard_folder=folder).train.rows for folder in (tmp_path, None))
    assert sorted(streamed.shaped(0).tolist()) == sorted(held.shaped(0).tolist()) and streamed.qualifiers.any()


def test_a_prediction_on_the_right_side_has_no_error_and_bounds_are_counted():
    model = quick_fit(cut_off(400), "y", model="ridge", run_dir="run")
    rows = pd.DataFrame({"a": [0.0] * 4, "b": 0.0})
    predicted = model.predict(rows).y[0]
    labels = [f"<{predicted + 5}", f"≥ {predicted - 5}", f">= {predicted + 2}", f"{predicted + 1}"]
    found = model.evaluate(rows.assign(y=labels))
    assert found["tasks"]["y"]["mse"] == pytest.approx((4 + 1) / 4) and found["counts"]["y"]["bounds"] == 3
    stored = pd.read_parquet("run/predictions/test.parquet")
    assert model.metrics["counts"]["test"]["y"]["bounds"] == (stored["y.bound"] == "<").sum() > 0


def test_intervals_cover_the_numbers_behind_the_bounds():
    frame = cut_off(4000)
    found = quick_fit(frame, "y", model="ridge").predict(frame, coverage=0.8)
    truth = frame.a + 0.5 * np.random.default_rng(5).normal(size=len(frame))
    assert truth.between(found["y.low"], found["y.high"]).mean() == pytest.approx(0.8, abs=0.04)


def test_bounds_with_decimal_commas_are_read_as_those_with_points():
    frame = cut_off(200)
    frame.assign(y=frame.y.str.replace(".", ",")).to_csv("t.csv", sep=";", decimal=",", index=False)
    clean, saved = (prepared(source, targets="y").train for source in (frame, "t.csv"))
    assert np.array_equal(clean.values, saved.values) and clean.rows.qualifiers.equal(saved.rows.qualifiers)


def test_a_log_regression_is_a_regression_on_the_logarithms_bounds_included():
    frame = cut_off(400)
    logs = frame.y.str.lstrip("< ").astype(float)
    raw = frame.assign(y=frame.y.str.extract("(<?)")[0] + (10**logs - 0.1).astype(str))
    plain = quick_fit(frame, "y", model="ridge")
    model = quick_fit(raw, tasks=[{"name": "y", "kind": "log_regression", "offset": 0.1}], model="ridge")
    assert model.metrics["test"]["y"] == pytest.approx(plain.metrics["test"]["y"], rel=1e-4)
    found, expected_logs = (own.predict(frame, coverage=0.9) for own in (model, plain))
    for column in ("y", "y.low", "y.high"):
        assert np.log10(found[column] + 0.1).tolist() == pytest.approx(expected_logs[column].tolist(), abs=1e-3)
    assert_export_matches(model, frame[:9])


@pytest.mark.parametrize(
    ("labels", "task", "message"),
    [
        ([0, 1], {"kind": "binary"}, "'<1' in data row 8, and a class cannot be a bound"),
        ([0, 1, 2], {}, "'<1' in data row 8, and a class cannot be a bound"),
        (range(30), {"kind": "count"}, "data row 8: it is a bound, which the kind count does not take"),
        (range(30), {"label": "y / 2"}, "'<1' in data row 8, a bound, which the SQL"),
        (range(30), {"kind": "log_regression"}, "label 0 in data row 1, which has no logarithm"),
    ],
)
def test_a_bound_that_cannot_be_one_names_its_row(labels, task, message):
    cells = [str(label) for label in labels] * (60 // len(labels))
    cells[7] = "<1"
    with pytest.raises(PolytaskError, match=message):
        prepared(pd.DataFrame({"x": RNG.normal(size=60), "y": cells}), tasks=[{"name": "y"} | task])


def test_classes_that_look_like_bounds_stay_classes():
    frame = pd.DataFrame({"x": RNG.normal(size=60), "y": ["1", "2", ">2"] * 20, "z": ["<=50K", ">50K"] * 30})
    assert [len(task.classes) for task in prepared(frame, targets=["y", "z"]).schema.targets] == [3, 2]


@pytest.mark.slow
def test_a_run_with_bounds_resumes_exactly_and_compares():
    frame = cut_off(300).assign(z=lambda rows: rows.b)
    whole = quick_fit(frame, ["y", "z"], epochs=3)
    quick_fit(frame, ["y", "z"], epochs=1, run_dir="run")
    assert quick_fit(frame, ["y", "z"], epochs=3, resume="run").metrics["test"] == whole.metrics["test"]
    found = polytask.compare(frame, ["y", "z"], models=["mtfl"], seeds=1, folds=0, verbose=False, run_dir="compared")
    own = polytask.load(found["models"]["mtfl"]["run_dir"]).metrics["test"]["y"]["tobit_r2"]
    assert found["models"]["mtfl"]["tasks"]["y"]["mean"] == pytest.approx(own)


def test_the_metric_that_chooses_is_r2_without_bounds_and_with_them_prefers_the_unbiased_model():
    task, (x, noise) = (
        Task(name="y", kind="regression", has_bounds=True),
        np.random.default_rng(0).normal(size=(2, 3000)),
    )
    y = x + 0.7 * noise
    exact = task_metrics(task, x, y, weights=np.abs(noise))
    assert [exact["tobit_r2"], exact["weighted_tobit_r2"]] == pytest.approx([exact["r2"], exact["weighted_r2"]])
    low, true, high = (task_metrics(task, x + bias, y.clip(0.8), sides=-1 * (y < 0.8)) for bias in (-0.3, 0, 0.3))
    assert high["r2"] > true["r2"] and selection_value(true) > max(map(selection_value, (low, high)))
