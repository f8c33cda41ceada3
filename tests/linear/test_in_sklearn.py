"""The linear estimators inside scikit-learn's tools, against loops that do the same by hand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from polytask import PolytaskError, linear
from polytask.linear import LSPC, Ridge, SharedRidge

RNG = np.random.default_rng(0)
X, TASK = RNG.normal(size=(90, 3)), RNG.choice(["north", "south", "east"], 90)
Y = X[:, 0] + (TASK == "east") * X[:, 1] + RNG.normal(0, 0.3, 90)
WEIGHTS = RNG.uniform(0, 2, 90)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(region=TASK)
FOLDS = KFold(2)
KINDS = [getattr(linear, name) for name in linear.__all__ if name != "LinearModel"]


def with_penalties(kind):
    return kind(**{name: 0.1 for name in ("lam", "l1", "l2", "gamma") if name in kind().get_params()})


def by_hand(model, y, metric, weights=None):
    scores = []
    for train, test in FOLDS.split(X):
        scaled = StandardScaler().fit(X[train]).transform(X)
        trained, tested = (None, None) if weights is None else (weights[train], weights[test])
        predicted = model.fit(scaled[train], y[train], TASK[train], trained).predict(scaled[test], TASK[test])
        scores.append(metric(y[test], predicted, sample_weight=tested))
    return scores


@pytest.mark.parametrize("kind", KINDS)
def test_tasks_reach_a_pipeline_by_routing_or_in_a_column(kind):
    model = with_penalties(kind)
    assert (is_classifier(model), is_regressor(model)) == (kind is LSPC, kind is not LSPC)
    y, metric = (Y > 0, accuracy_score) if kind is LSPC else (Y, r2_score)
    expected = by_hand(model, y, metric)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=FOLDS, params={"task": TASK})
    np.testing.assert_allclose(routed, expected)

    scaler = make_column_transformer((StandardScaler(), ["a", "b", "c"]), remainder="passthrough")
    pipeline = make_pipeline(scaler, clone(model).set_params(task_column=-1))
    np.testing.assert_allclose(cross_val_score(pipeline, FRAME, y, cv=FOLDS), expected)


def test_weights_are_routed_on_request_and_the_request_survives_clone_and_pickle():
    scaler = StandardScaler()
    with sklearn.config_context(enable_metadata_routing=True):
        model = SharedRidge(lam=1).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = pickle.loads(pickle.dumps(make_pipeline(scaler.set_fit_request(sample_weight=False), model)))
        params = {"task": TASK, "sample_weight": WEIGHTS}
        scores = cross_val_score(pipeline, X, Y, cv=FOLDS, params=params)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            cross_val_score(SharedRidge(), X, Y, params=params)
    np.testing.assert_allclose(scores, by_hand(model, Y, r2_score, WEIGHTS))


def test_a_search_over_label_columns_with_gaps_scores_each_on_its_own_rows():
    wide = np.where(TASK[:, None] == np.unique(TASK), Y[:, None], np.nan)
    search = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__lam": [1e4, 0.1]}, cv=FOLDS).fit(X, wide)
    predicted = search.predict(X)
    by_task = [r2_score(Y[rows], predicted[rows, at]) for at, rows in enumerate(~np.isnan(wide.T))]
    assert search.best_params_ == {"ridge__lam": 0.1} and search.score(X, wide) == pytest.approx(np.mean(by_task))
    assert "Ridge" in search._repr_html_()


def test_a_task_column_serves_scorers_and_cross_val_predict():
    model = LSPC(task_column="region", lam=1)
    chances = cross_val_predict(model, FRAME, Y > 0, cv=FOLDS, method="predict_proba")[:, 1]
    expected = [roc_auc_score(Y[rows] > 0, chances[rows]) for _, rows in FOLDS.split(X)]
    np.testing.assert_allclose(cross_val_score(model, FRAME, Y > 0, cv=FOLDS, scoring="roc_auc"), expected)


def test_a_sparse_matrix_with_numbered_tasks_is_read_as_a_dense_one():
    sparse = OneHotEncoder().fit_transform(np.c_[X[:, :2].round(), TASK == "east"])
    model = SharedRidge(task_column=-1, lam=1, task_lam={"1": 0.5}).fit(sparse, Y)
    dense = SharedRidge(lam=1, task_lam={"1": 0.5}).fit(sparse.toarray()[:, :-1], Y, 1 * (TASK == "east"))
    np.testing.assert_allclose(model.coef_, dense.coef_)
    assert model.n_features_in_ == sparse.shape[1]


def test_without_routing_a_pipeline_takes_the_tasks_as_a_fit_parameter_and_score_says_what_it_lacks():
    pipeline = make_pipeline(StandardScaler(), SharedRidge(lam=1)).fit(X, Y, sharedridge__task=TASK)
    assert r2_score(Y, pipeline.predict(X, task=TASK)) > 0.9
    with pytest.raises(PolytaskError, match="task_column.*enable_metadata_routing"):
        pipeline.score(X, Y)


@pytest.mark.parametrize(
    ("task_column", "arguments", "message"),
    [
        ("regio", (FRAME, Y), "Did you mean 'region'"),
        ("region", (X, Y), "X is an array"),
        ("region", (FRAME, Y, TASK), "Do not pass `task` as well"),
        ("region", (FRAME.assign(region=FRAME.region.mask(Y > 1)), Y), "none missing"),
        (0, (np.where(X > 1, np.nan, X), Y), "has empty cells"),
        (3, (X, Y), "out of range"),
        (0, (X[:, :1], Y), "at least one input"),
        (["region"], (FRAME, Y), "one column of X"),
    ],
)
def test_a_bad_task_column_is_refused(task_column, arguments, message):
    with pytest.raises(PolytaskError, match=message):
        Ridge(task_column=task_column).fit(*arguments)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("task_column", [None, "city", -1])
def test_a_frames_columns_are_matched_by_name(make, task_column):
    columns = dict(zip("abc", X.T, strict=True)) | ({"city": TASK} if task_column else {})
    task = None if task_column else TASK
    model = Ridge(task_column=task_column).fit(make(columns), Y, task)
    expected = Ridge().fit(X, Y, TASK).predict(X, TASK)
    np.testing.assert_allclose(model.predict(make(dict(reversed(columns.items()))), task), expected)


def test_weights_that_are_shares_fit_the_t_process_of_plain_rows():
    shares, plain = (linear.TProcess().fit(X, Y, TASK, weights) for weights in (np.full(90, 1 / 90), None))
    np.testing.assert_allclose(shares.coef_, plain.coef_, atol=1e-8)


@pytest.mark.parametrize("classes", [[0.0, 1.0, np.nan], ["no", "yes", None]])
def test_lspc_skips_missing_labels(classes):
    labels = np.array(classes)[np.where(np.arange(90) % 3, X[:, 0] > 0, 2)]
    model, known = LSPC().fit(X, labels, TASK), np.arange(90) % 3 > 0
    assert model.classes_.tolist() == classes[:2] and model.task_covariance_.shape == (3, 3)
    assert model.score(X, labels, TASK) == np.mean(model.predict(X, TASK)[known] == labels[known]) > 0.6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ridge().fit(X, Y, np.resize([0, 1, np.nan], 90)), "task has empty cells"),
        (lambda: Ridge().fit(X, np.where(Y > 0, Y, np.nan), TASK, Y <= 0), "has a label has sample_weight 0"),
        (lambda: Ridge().fit(X, Y, TASK).score(X, Y, TASK, -WEIGHTS), "may not be negative"),
        (lambda: Ridge(task_column=0).fit(pd.DataFrame(X, columns=list("abb")), Y), "two columns of one name"),
    ],
)
def test_what_would_fit_nonsense_is_refused(call, message):
    with pytest.raises(PolytaskError, match=message):
        call()
