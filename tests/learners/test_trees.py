import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from support import EVERY_KIND, assert_export_matches, prepared, quick_fit, shop

import polytask
from polytask.core.seeds import derive
from polytask.predictor.modules.trees import tree_columns
from polytask.trained.model import predictions_for


def with_gaps():
    frame = shop()
    frame.loc[::4, "income"] = np.nan
    return frame


def test_the_stored_forest_predicts_as_scikit_learns():
    targets = ["clicked", "spend", "tier"]
    model, data = (
        quick_fit(with_gaps(), targets, model="random_forest", calibrate=False),
        prepared(with_gaps(), targets=targets),
    )
    x, new = (tree_columns(data.schema, split.rows.inputs).numpy() for split in (data.train, data.test))
    settings = {"min_samples_leaf": 5, "max_features": 0.33, "random_state": derive(0, "joint") % 2**31}
    kinds, rows = (RandomForestClassifier, RandomForestRegressor, RandomForestClassifier), data.train.rows
    clicked, spend, tier = (
        kind(**settings).fit(x, y, np.ones(len(y))) for kind, y in zip(kinds, rows.labels.T.numpy(), strict=True)
    )
    found, unit = predictions_for(model, data.test.rows.inputs), data.schema.targets[1]
    np.testing.assert_allclose(found[:, 0], clicked.predict_proba(new)[:, 1], atol=2e-4)
    np.testing.assert_allclose(found[:, 1], spend.predict(new) * unit.scale + unit.mean, rtol=1e-5)
    np.testing.assert_allclose(found[:, 2:], tier.predict_proba(new), atol=3e-4)


def test_an_export_keeps_the_least_floor_under_a_leaf_of_one_class():
    x = np.random.default_rng(0).normal(size=40_000)
    frame = pd.DataFrame({"x": x, "y": x > 0})
    model = quick_fit(frame, "y", model={"name": "random_forest", "trees": 2}, calibrate=False)
    assert model.module.floors[0] < 5e-6
    assert_export_matches(model, frame[:20])


def test_lightgbm_keeps_its_best_round_and_a_refit_repeats_it():
    rounds = quick_fit(with_gaps(), tasks=EVERY_KIND, model="lightgbm", refit=True, run_dir="run").metrics["train"]
    boosters = polytask.load("run").module.boosters
    assert all(isinstance(each, lightgbm.Booster) for each in boosters)
    assert [each.current_iteration() for each in boosters] == rounds["best_epochs"]["joint"]


@pytest.mark.parametrize("name", ["lightgbm", "random_forest"])
@pytest.mark.slow
def test_tasks_of_one_row_one_class_or_no_label(name):
    frame = shop(200)
    frame.loc[0, "city"], frame.loc[frame.city == "Oslo", ["clicked", "tier"]] = "Lone", ["yes", "low"]
    frame.loc[frame.city == "Zürich", ["spend", "tier"]] = None
    found = quick_fit(frame, ["clicked", "spend", "tier"], task_column="city", model=name).predict(frame)
    assert found.notna().all().all() and (found.clicked[frame.city == "Oslo"] > 0.9).all()


def test_a_shared_forest_without_its_prior_predicts_as_scikit_learns(monkeypatch):
    """In smaller leaves, several splits part the rows alike, and rounding chooses among them."""
    monkeypatch.setattr("polytask.learners.solved.models.forests.PRIOR_ROWS", 0)
    frame, targets = with_gaps().assign(more=lambda rows: rows.spend**2), ["spend", "more"]
    model = quick_fit(frame, targets, model={"name": "extra_trees", "trees": 25, "min_leaf": 15})
    data = prepared(frame, targets=targets)
    x, new = (tree_columns(data.schema, split.rows.inputs).numpy() for split in (data.train, data.test))
    y = data.train.rows.labels.double().numpy()
    reference = ExtraTreesRegressor(25, min_samples_leaf=15, max_features=0.5, random_state=derive(0, "joint") % 2**31)
    expected = reference.fit(x, (y - y.mean(0)) / y.std(0)).predict(new) * y.std(0) + y.mean(0)
    np.testing.assert_allclose(model.module(data.test.rows.inputs).T, expected, atol=1e-5)


def test_a_shared_forest_does_not_take_a_missing_label_for_a_value():
    frame = shop(900)
    frame["rare"] = np.where(np.arange(900) % 6, np.nan, 10.0 * (frame.visits > 9))
    found = (
        quick_fit(frame, tasks=["spend", {"name": "rare", "kind": "regression"}], model="extra_trees")
        .predict(frame)
        .rare
    )
    assert found[frame.visits > 14].mean() > 9.3 and found[frame.visits < 5].mean() < 0.7


@pytest.mark.parametrize("name", ["lightgbm", "extra_trees"])
def test_trees_stop_when_their_time_is_up(name):
    hurried, whole = (quick_fit(shop(), "spend", model={"name": name, "seconds": each}) for each in (1e-9, None))
    assert hurried.metrics["train"]["parameters"] < whole.metrics["train"]["parameters"] / 10


@pytest.mark.parametrize("task_column", [None, "member"])
@pytest.mark.parametrize(
    "model", [{"name": "lightgbm"}, {"name": "random_forest", "trees": 5}, {"name": "extra_trees"}], ids=str
)
@pytest.mark.slow(but=["{'name': 'lightgbm'}-member", "{'name': 'random_forest', 'trees': 5}-member"])
def test_trees_export(model, task_column):
    """With splits on sets of categories, and with gaps in a column that training had whole."""
    frame = pd.concat([with_gaps(), shop(2400, 2)], ignore_index=True).drop(columns="id")
    frame["shelf"] = [f"s{each}" for each in np.arange(3000) % 12]
    frame["spend"] += 300 * (np.arange(3000) % 3 == 0)
    fitted = quick_fit(frame, ["clicked", "spend", "tier"], model=model, task_column=task_column)
    assert_export_matches(fitted, frame[:200].assign(visits=frame.visits.where(frame.index % 7 > 0)))


def test_trees_on_roots_keep_the_mean_and_are_not_led_by_a_few_huge_labels():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 3000)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=3000), "y": np.exp(x) * rng.lognormal(-2, 2, 3000) - 5})
    found = {
        name: quick_fit(frame, "y", model=name, split={"val": 0, "test": 0}).predict(frame).y
        for name in ("lightgbm", "root_lightgbm")
    }
    assert found["root_lightgbm"].mean() == pytest.approx(frame.y.mean(), rel=1e-4)
    assert found["root_lightgbm"].min() >= frame.y.min()
    errors = {name: np.abs(own - (np.exp(x) - 5)).mean() for name, own in found.items()}
    assert errors["root_lightgbm"] < 0.8 * errors["lightgbm"]
