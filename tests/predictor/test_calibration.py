"""Calibration, asked for and by default."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from held_out import predicted_rows
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from support import EVERY_KIND, MIXED, assert_export_matches, binary_tasks, quick_fit, shop

import polytask
from polytask.predictor.calibration import fit_calibration
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.tasks import KINDS, Task
from polytask.trained.modules.calibrated import uncalibrated

CLASSES = ["clicked", "tier"]
LEARNERS = {
    "network": {"tasks": EVERY_KIND, "model": "shared_bottom", "tune_thresholds": True},
    "task_column": {"tasks": EVERY_KIND, "model": "shared_ridge", "task_column": "city"},
    "lightgbm": {"tasks": EVERY_KIND, "model": "lightgbm"},
    "lspc": {"tasks": CLASSES, "model": "lspc"},
    "mtgp": {"tasks": EVERY_KIND, "model": {"name": "mtgp", "steps": 10, "batch": 200}},
    "random_forest": {"tasks": EVERY_KIND, "model": "random_forest"},
    "vote": {"tasks": CLASSES, "model": "ridge", "strategy": {"name": "bagging", "members": 3, "combine": "vote"}},
    "adaboost": {"tasks": CLASSES, "strategy": {"name": "adaboost", "members": 3, "epochs": 3}},
}


def binary_rows(schema, true_logits, shown_logits, seed=0, **more):
    labels = np.random.default_rng(seed).random(true_logits.shape) < expit(true_logits)
    return predicted_rows(schema, labels, expit(shown_logits), **more)


def logits(rows, tasks=1, seed=1):
    return np.random.default_rng(seed).normal(0, 1.5, (rows, tasks))


def slopes_of(calibration, target=0):
    return calibration.scalings[target].slope[0].numpy()


def test_with_many_rows_it_is_weighted_logistic_regression():
    schema, true = Schema(targets=binary_tasks(1)), logits(30_000)
    weights = np.where(true > 0, 3.0, 1.0)
    rows = binary_rows(schema, np.where(true > 0, true, true / 3), 2 * true + 1, weights=weights)
    reference = LogisticRegression(C=np.inf).fit(2 * true + 1, rows.split.values[:, 0], weights[:, 0])
    found = fit_calibration(schema, rows).of_rows(rows).predictions[:, 0]
    np.testing.assert_allclose(found, reference.predict_proba(2 * true + 1)[:, 1], atol=0.003)


def test_repeating_the_rows_of_each_group_is_no_more_evidence():
    schema, true = Schema(targets=binary_tasks(1)), logits(60)
    once = binary_rows(schema, true, 2 * true)
    repeated = once.take(groups := np.arange(60).repeat(10))
    grouped = replace(repeated, split=replace(repeated.split, clusters=groups))
    plain, in_groups, as_independent = (slopes_of(fit_calibration(schema, each)) for each in (once, grouped, repeated))
    assert in_groups == pytest.approx(plain, rel=1e-3) and as_independent[0] < plain[0] - 0.05


def test_it_undoes_a_temperature_and_shifts_of_several_classes_and_leaves_numbers():
    schema, rng = Schema(targets=MIXED[1:]), np.random.default_rng(0)
    true, numbers = rng.normal(0, 1, (20_000, 3)), rng.normal(size=(20_000, 1))
    classes = (true + rng.gumbel(size=true.shape)).argmax(1, keepdims=True)
    shown = np.hstack([softmax(3 * true + [2, 0, -1], 1), numbers])
    rows = predicted_rows(schema, np.hstack([classes, numbers]), shown)
    found = fit_calibration(schema, rows).of_rows(rows).predictions
    assert np.abs(found[:, :3] - softmax(true, 1)).mean() < 0.01
    assert np.array_equal(found[:, 3:], numbers)


@pytest.mark.parametrize("events", ["lowest", "highest", "none"])
def test_a_few_events_neither_reverse_nor_flatten_a_ranking(events):
    schema, shown = Schema(targets=binary_tasks(1)), np.linspace(-6, -3, 200)[:, None]
    labels = np.zeros((200, 1))
    labels[{"lowest": slice(2), "highest": slice(-2, None), "none": slice(0)}[events]] = 1
    rows = predicted_rows(schema, labels, expit(shown))
    found = logit(fit_calibration(schema, rows).of_rows(rows).predictions)
    assert (np.diff(found[:, 0]) > 0).all() and np.abs(found - shown).max() < 0.7


def test_a_rare_task_borrows_the_slope_that_the_others_show():
    schema, means = Schema(targets=binary_tasks(6)), np.array([0, 0, 0, 0, 0, -5])
    true, new = logits(300, 6) + means, logits(50_000, 6, seed=2) + means
    calibration = fit_calibration(schema, binary_rows(schema, true, 2 * true - means))
    test = binary_rows(schema, new, 2 * new - means, seed=3)
    before, after = (log_loss(test.split.values[:, 5], x.predictions[:, 5]) for x in (test, calibration.of_rows(test)))
    assert slopes_of(calibration, 5)[0] == pytest.approx(0.5, abs=0.1) and after < 0.9 * before


def test_each_value_of_a_task_column_has_its_own_slope_and_one_without_rows_the_target_s():
    schema, true = Schema(targets=binary_tasks(1), groups=("a", "b", "absent")), logits(8000)
    group = np.arange(8000) % 2
    rows = binary_rows(schema, true, true * np.where(group, 4, 1.5)[:, None], group=group)
    first, second, absent, unseen = slopes_of(fit_calibration(schema, rows))
    assert (first, second) == pytest.approx((1 / 1.5, 1 / 4), rel=0.1) and second < absent == unseen < 1


def test_certain_predictions_and_missing_labels_stay_finite():
    schema = Schema(targets=binary_tasks(2))
    labels = np.stack([np.arange(40) % 3 == 0, np.full(40, np.nan)], 1)
    rows = predicted_rows(schema, labels, np.tile([[0.0, 0.3], [1.0, 0.6]], (20, 1)))
    found = fit_calibration(schema, rows).of_rows(rows).predictions
    assert found[:, 0].min() > 0.1 and found[:, 0].max() < 0.6
    assert np.array_equal(found[:, 1], rows.predictions[:, 1])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.slow(but=["task_column", "lightgbm"])
def test_the_saved_and_exported_model_gives_the_calibrated_predictions(learner):
    frame = shop()
    model = quick_fit(frame, calibrate=True, run_dir="run", **LEARNERS[learner])
    stored = pd.read_parquet("run/predictions/val.parquet")
    val = frame.iloc[stored["_row"]]
    found, before = polytask.load("run").predict(val), uncalibrated(model).predict(val)
    numbers = found.select_dtypes(float).columns
    np.testing.assert_allclose(found[numbers], stored[numbers], rtol=1e-5, atol=1e-6)
    assert log_loss(val.clicked, found.clicked) < log_loss(val.clicked, before.clicked)
    for _, city in val.groupby("city"):
        assert found.loc[city.index, "clicked"].rank().equals(before.loc[city.index, "clicked"].rank())
    if "spend" in found:
        assert found["spend"].equals(before["spend"])
        np.testing.assert_allclose(found["bought.joint"], found["bought"] * found["clicked"])
    if learner == "task_column":
        assert 0 < model.predict(frame[:1].assign(city="Lagos"))["clicked"].item() < 1
    if learner in ("network", "task_column", "vote"):
        assert_export_matches(model, frame[:50])


def test_a_refitted_model_has_the_calibration_of_the_one_that_did_not_see_the_rows():
    plain, refitted = (quick_fit(shop(), CLASSES, model="ridge", calibrate=True, refit=each) for each in (False, True))
    torch.testing.assert_close(refitted.module.scalings.state_dict(), plain.module.scalings.state_dict())
    assert refitted.metrics["val"] == plain.metrics["val"] and len(plain.module.scalings)


@pytest.mark.parametrize("strategy", ["transfer", "ewc"])
@pytest.mark.slow
def test_a_calibrated_network_is_a_source_like_the_plain_one(strategy):
    first = {"strategy": "ewc"} if strategy == "ewc" else {}
    source = quick_fit(shop(), "clicked", drop=["tier"], model="shared_bottom", calibrate=True, epochs=1, **first)
    source.save("calibrated")
    uncalibrated(source).save("plain")
    one, other = (
        quick_fit(shop(), "tier", epochs=1, strategy={"name": strategy, "source": folder}).predict(shop(20))
        for folder in ("calibrated", "plain")
    )
    assert one.equals(other)


@pytest.mark.slow
def test_a_calibrated_meta_learner_adapts():
    frame = shop().assign(store=np.arange(600) % 6)
    model = quick_fit(frame, "clicked", task_column="store", strategy="maml", calibrate=True, epochs=1)
    few = frame[frame.store == 0][:10]
    assert model.adapt(few).predict(few).equals(uncalibrated(model).adapt(few).predict(few))


def test_too_few_rows_are_refused_before_training(tmp_path):
    with pytest.raises(polytask.PolytaskError, match=r"needs 30 held-out rows, and 'clicked' has 1\d rows. Raise data"):
        quick_fit(shop(100), "clicked", calibrate=True, run_dir="run")
    assert not (tmp_path / "run" / "stages").exists()
    with pytest.raises(polytask.PolytaskError, match="rows of two classes"):
        quick_fit(shop(), "clicked", calibrate=True, val_path=shop(50, 1).assign(clicked="no"))


def test_nothing_to_calibrate_is_noted():
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = quick_fit(shop(), "spend", model="ridge", calibrate=True)
    assert any("calibrate=true changes nothing" in str(each.message) for each in caught)
    assert model.module.settings["name"] == "linear"


def test_a_kind_with_its_own_activation_is_left_alone():
    class Tempered(KINDS["binary"]):
        def activate(self, outputs):
            return (outputs / 2).sigmoid()

    class Focal(KINDS["binary"]):
        def loss(self, outputs, labels):
            return super().loss(outputs, labels).square()

    assert [kind(name="y", kind="binary").has_probabilities for kind in (Tempered, Focal)] == [False, True]


def test_an_overfitted_network_is_calibrated_unasked():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 12))).add_prefix("x")
    frame["y"] = frame.x0 + rng.logistic(size=3000) > 0
    overfitting = {"model": {"name": "shared_bottom", "dropout": 0}, "ema": 0, "optimizer": {"lr": 0.01}}
    held_out = {"val_path": frame[200:1500], "test_path": frame[1500:], "trainer": {"check_val_every_n_epoch": 10}}
    plain, unasked = (
        quick_fit(frame[:200], "y", 10, **overfitting, **held_out, **asked).metrics["test"]["y"]
        for asked in ({"calibrate": False}, {})
    )
    assert plain["calibration_slope"] < 0.5 and 0.75 < unasked["calibration_slope"] < 1.3
    assert unasked["auc"] == pytest.approx(plain["auc"]) and unasked["log_loss"] < plain["log_loss"]


@pytest.mark.parametrize("rows", [100, 600])
def test_unasked_it_leaves_a_model_alone_that_is_calibrated_or_has_too_few_rows(rows):
    model = quick_fit(shop(rows), "clicked", model="ridge")
    assert uncalibrated(model) is model


@pytest.mark.parametrize("settings", [{}, {"folds": 2}, {"task_column": "shop"}], ids=str)
@pytest.mark.slow
def test_quantiles_have_their_share_of_labels_below_them(settings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(4000, 6))).add_prefix("x").assign(shop=rng.choice(["a", "b"], 4000))
    frame["y"] = frame.x0 + rng.exponential(size=4000)
    too_narrow = {"name": "lightgbm", "rounds": 2, "lr": 0.5}
    tasks = [{"name": "y", "kind": "quantile", "quantiles": [0.1, 0.25, 0.9]}]
    model = quick_fit(frame[:2000], tasks=tasks, model=too_narrow, split={"val": 0.4, "test": 0}, **settings)
    predicted = model.predict(new := frame[2000:].reset_index(drop=True))
    shares = [(new.y <= predicted[f"y.q{level}"]).mean() for level in (10, 25, 90)]
    assert shares == pytest.approx([0.1, 0.25, 0.9], abs=0.035)
    assert predicted.y.equals(uncalibrated(model).predict(new).y) and uncalibrated(model) is not model
    assert_export_matches(model, new[:20])


@pytest.mark.parametrize(("true_slope", "expected"), [(0.36, 0.6), (1.5, 1.5)])
def test_an_average_of_folds_needs_half_the_softening_of_one_fold(true_slope, expected):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 1))
    schema, labels = Schema(targets=binary_tasks(1)), 1.0 * (rng.random(logits.shape) < expit(true_slope * logits))
    rows = Predicted(Split.of(schema, schema.blank_inputs(len(labels)), labels, np.arange(len(labels))), expit(logits))
    assert float(fit_calibration(schema, rows, for_average=True).scalings[0].slope[0, 0]) == pytest.approx(
        expected, rel=0.05
    )


def test_rows_whose_quantiles_coincide_do_not_widen_the_others():
    rng = np.random.default_rng(0)
    labels = np.r_[np.full(100, 1e-6), rng.normal(size=300)]
    predictions = np.r_[np.zeros((100, 3)), np.tile([-1.2816, 0, 1.2816], (300, 1))]
    factors = Task(name="y", kind="quantile").spread_factors(predictions, labels, np.ones(400))
    assert factors == pytest.approx([1, 1, 1], abs=0.25)
