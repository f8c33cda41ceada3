"""MultiTaskRegressor and MultiTaskClassifier, as scikit-learn's users call them."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import quick_fit, shop

from polytask import DataWarning, PolytaskError
from polytask.sklearn import MultiTaskClassifier, MultiTaskRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X[:, :2] + RNG.normal(0, 0.5, (120, 2))
GAPS = RNG.random(Y.shape) < 0.2
WEIGHTS = RNG.integers(0, 4, 120)
SHOP = shop(200).astype({"signup": "datetime64[us]", "city": "category"})
INPUTS = ["city", "signup", "income", "visits", "member", "tags"]


def least_squares():
    return MultiTaskRegressor({"name": "ridge", "lam": 0}, validation_fraction=0)


def test_each_task_is_fitted_and_scored_on_its_labelled_rows_with_their_weights():
    labels = np.where(GAPS, np.nan, Y)
    model = least_squares().fit(X, labels, WEIGHTS)
    predicted, scores = model.predict(X), []
    for task, rows in enumerate(~GAPS.T):
        reference = LinearRegression().fit(X[rows], Y[rows, task], WEIGHTS[rows])
        np.testing.assert_allclose(predicted[:, task], reference.predict(X), atol=1e-5)
        scores.append(r2_score(Y[rows, task], predicted[rows, task], sample_weight=WEIGHTS[rows]))
    assert model.score(X, labels, WEIGHTS) == pytest.approx(np.mean(scores))
    assert model.score(X, np.ma.masked_array(Y, GAPS), WEIGHTS) == pytest.approx(np.mean(scores))


def test_on_a_frame_it_is_polytask_fit_without_test_rows_and_prints_nothing(capfd):
    labels = SHOP[["clicked", "tier", "bought"]].assign(tier=SHOP.tier.mask(SHOP.id % 5 == 0))
    model = MultiTaskClassifier(max_epochs=2, random_state=3).fit(SHOP[INPUTS], labels)
    assert capfd.readouterr() == ("", "")
    direct = quick_fit(SHOP[INPUTS].join(labels), list(labels), seed=3, split={"test": 0, "seed": 3})
    expected = direct.predict(SHOP)
    clicked, tier, bought = model.predict_proba(SHOP[INPUTS])
    np.testing.assert_allclose(np.c_[clicked[:, 1], bought[:, 1]], expected[["clicked", "bought"]], atol=1e-6)
    np.testing.assert_allclose(tier, expected[["tier.low", "tier.mid", "tier.top"]], atol=1e-6)
    assert [each.tolist() for each in model.classes_] == [["no", "yes"], ["low", "mid", "top"], [0, 1]]
    assert model.feature_names_in_.tolist() == INPUTS and model.predictor_.transform.columns["signup"] == "date"

    predicted = model.predict(pl.from_pandas(SHOP[INPUTS]))
    assert predicted[:, 1].tolist() == expected.tier.tolist() and set(predicted[:, 2]) <= {0, 1}
    all_right = ((predicted == labels) | labels.isna()).all(axis=1)
    assert model.score(SHOP[INPUTS], labels) == pytest.approx(all_right.mean())


CLASSES = {
    "mistaken": ["NA", "Yes", "yes"],
    "unordered": ["10", "9", "a"],
    "booleans": [False, True],
    "numbers": [-1, 2, 10],
    "reserved": ["id", "label", "x"],
    "settings": ["${a}", "???"],
    "backwards": ["Yes", "no"],
}


def test_any_classes_come_back_as_they_were_given():
    steps = {name: (X[:, 0].argsort().argsort() * len(each) // len(X)) for name, each in CLASSES.items()}
    labels = pd.DataFrame({name: np.array(CLASSES[name], object)[at] for name, at in steps.items()})
    model = MultiTaskClassifier({"name": "random_forest", "trees": 10, "feature_fraction": 1})
    predicted = model.fit(X, labels.mask(GAPS[:, [0] * len(CLASSES)], None).to_numpy().tolist()).predict(X)
    assert [each.tolist() for each in model.classes_] == list(CLASSES.values())
    assert ((predicted == labels).mean() > 0.9).all()


def test_the_classifiers_score_is_scikit_learns_accuracy_and_skips_rows_without_labels():
    model = MultiTaskClassifier("ridge").fit(X, Y > 0)
    predicted, rows = model.predict(X), ~GAPS[:, 0]
    expected = accuracy_score(Y[rows] > 0, predicted[rows], sample_weight=WEIGHTS[rows])
    assert predicted.dtype == bool
    assert model.score(X, np.where(rows[:, None], Y > 0, np.nan), WEIGHTS) == pytest.approx(expected)


def test_predictions_have_the_shape_of_the_labels():
    assert least_squares().fit(X, pd.Series(Y[:, 0])).predict(X).shape == (120,)
    assert least_squares().fit(X, Y[:, :1]).predict(X).shape == (120, 1)
    single = MultiTaskClassifier("ridge").fit(X, Y[:, :1] > 0)
    assert single.predict_proba(X).shape == (120, 2) and single.classes_.tolist() == [False, True]


def test_labels_may_have_the_names_of_inputs_and_rows_meet_by_position():
    inputs = pd.DataFrame(X, np.zeros(120), ["a", "sample_weight", "c"])
    labels = pd.DataFrame(Y[:, [0, 1, 0, 1]], np.arange(120)[::-1], ["A", "p", "p.label", "p"])
    model = least_squares().fit(inputs, labels, np.ones(120))
    assert model.task_names_ == ["A_", "p", "p_label", "p_"]
    np.testing.assert_allclose(
        model.predict(inputs), LinearRegression().fit(X, labels.to_numpy()).predict(X), atol=1e-5
    )


def test_a_column_that_counts_the_rows_is_an_input_unless_the_settings_name_it():
    steps = np.c_[np.arange(120), X[:, 0]]
    assert least_squares().fit(steps, 2 * steps[:, 0]).score(steps, 2 * steps[:, 0]) == pytest.approx(1)
    by_group = MultiTaskRegressor("ridge", settings={"split": {"by": "group", "column": "x0"}}).fit(steps, Y)
    assert list(by_group.predictor_.transform.columns) == ["x1"]


def test_a_constant_label_is_predicted_as_its_value():
    with pytest.warns(DataWarning, match="Nothing to learn for 'y0'"):
        numbers = least_squares().fit(X, np.c_[np.full(120, 7), X[:, 0]]).predict(X)
    np.testing.assert_allclose(numbers, np.c_[np.full(120, 7), X[:, 0]], atol=1e-5)
    weighted_out = MultiTaskClassifier().fit(X, Y[:, 0] > 0, Y[:, 0] > 0)
    assert weighted_out.predictor_ is None and (weighted_out.predict_proba(X) == [0, 1]).all()


def test_tasks_take_further_keys_and_decisions_follow_the_tuned_thresholds():
    settings = {"tasks": [{"name": "bought", "given": "clicked"}], "tune_thresholds": True, "task_column": "member"}
    model = MultiTaskClassifier("ridge", settings=settings).fit(SHOP[INPUTS], SHOP[["clicked", "bought"]])
    assert model.predictor_.schema.targets[1].given == "clicked"
    decided = model.predict(SHOP[INPUTS])[:, 0]
    assert decided.tolist() == model.predictor_.predict(SHOP)["clicked.decision"].tolist()
    assert ((decided == "yes") != (model.predict_proba(SHOP[INPUTS])[0][:, 1] > 0.5)).any()


def test_set_params_reaches_into_model_and_settings_and_changes_no_dict_of_the_caller():
    settings = {"optimizer": "sgd", "refit": True}
    model = MultiTaskRegressor(settings=settings).set_params(
        model__experts=2, settings__optimizer__lr=0.1, model="mmoe"
    )
    assert clone(model).model == {"name": "mmoe", "experts": 2}
    assert model.settings == {"optimizer": {"name": "sgd", "lr": 0.1}, "refit": True} and settings["optimizer"] == "sgd"


@pytest.mark.slow
def test_a_pipeline_is_searched_and_cross_validated_by_auc():
    pipeline = make_pipeline(StandardScaler(), MultiTaskClassifier("ridge"))
    grid = {"multitaskclassifier__model__lam": np.array([1.0, 1e4])}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, error_score="raise").fit(X, Y > 0)
    lam = search.best_params_["multitaskclassifier__model__lam"]
    assert search.best_estimator_[-1].predictor_.metrics["solver"]["joint"]["penalties"] == {"lam": lam}
    chances = cross_val_predict(search.best_estimator_, X, Y > 0, cv=2, method="predict_proba")
    positives = np.column_stack([each[:, 1] for each in chances])
    by_fold = [roc_auc_score(Y[rows] > 0, positives[rows]) for _, rows in KFold(2).split(X)]
    assert search.best_score_ == pytest.approx(np.mean(by_fold)) and search.best_score_ > 0.85


@pytest.mark.parametrize("name", ["lightgbm", "ple"])
def test_it_pickles_after_predicting(name):
    model = MultiTaskRegressor(name, max_epochs=1).fit(X, Y)
    predicted = model.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predicted)


@pytest.mark.parametrize(("backend", "name"), [("threading", "ple"), ("loky", "ple"), ("loky", "lightgbm")])
@pytest.mark.slow
def test_parallel_fits_equal_those_in_turn(backend, name):
    model = MultiTaskRegressor(name, max_epochs=2)
    with joblib.parallel_config(backend):
        parallel = GridSearchCV(model, {}, cv=2, n_jobs=2, refit=False, error_score="raise").fit(X, Y).best_score_
    assert parallel == pytest.approx(cross_val_score(model, X, Y, cv=2).mean(), abs=1e-9)


def test_a_networks_prediction_for_a_row_does_not_depend_on_its_batch():
    model = MultiTaskRegressor(max_epochs=1).fit(X, Y)
    alone = np.vstack([model.predict(X[[row]]) for row in range(4)])
    np.testing.assert_allclose(alone, model.predict(X)[:4], rtol=0, atol=1e-13)


def test_a_layer_that_insists_on_float32_still_predicts():
    model = MultiTaskRegressor(max_epochs=1).fit(X, Y)
    expected = model.predict(X)
    layer = torch.nn.Linear(1, 1)
    model.predictor_.module.add_module("plugin", layer)
    model.predictor_.module.register_forward_hook(lambda module, _, outputs: outputs + 0 * module.plugin(torch.ones(1)))
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MultiTaskRegressor("mmoee"), (X, Y), "Did you mean 'mmoe'"),
        (MultiTaskRegressor(settings={"seed": 1}), (X, Y), "comes from random_state"),
        (MultiTaskRegressor(settings="refit"), (X, Y), "settings is a dict"),
        (MultiTaskRegressor(settings={"tasks": [{"name": "y2"}]}), (X, Y), "Y has no column 'y2'"),
        (MultiTaskRegressor(), (X, Y[:5]), "each of X's 120 rows"),
        (MultiTaskRegressor(), (X, Y * [1, np.nan]), "'y1' is missing in every row"),
        (MultiTaskRegressor(), (X * np.inf, Y), "'x0' of X contains infinity"),
        (MultiTaskRegressor(), (X, Y, -WEIGHTS), "may not be negative"),
        (MultiTaskRegressor(), (X, SHOP.tier[:120]), "use MultiTaskClassifier"),
        (MultiTaskClassifier(), (X, Y), "use MultiTaskRegressor"),
        (MultiTaskClassifier(), (X, [1, "a"] * 60), "mixes types"),
    ],
)
def test_bad_input_is_a_value_error_and_leaves_no_model(model, arguments, message):
    with pytest.raises(ValueError, match=message) as raised:
        model.fit(*arguments)
    assert isinstance(raised.value, PolytaskError)
    with pytest.raises(NotFittedError):
        model.predict(X)
