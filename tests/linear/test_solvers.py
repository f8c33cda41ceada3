"""The estimators against CVXPY, scikit-learn and one another."""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.linear_model import MultiTaskLasso

from polytask import DataWarning, PolytaskError, linear
from polytask.linear import LSPC, MJLGP, MTFL, MTRL, RMTFL, Dirty, Pooled, Ridge, RobustLowRank, SharedRidge, TProcess
from polytask.linear.search import search

DEMO = Path(__file__).parent / "demo"
REGRESSORS = [getattr(linear, name) for name in linear.__all__ if name not in ("LinearModel", "LSPC")]


def rows_for(coef, sizes, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(coef)), sizes)
    x = rng.normal(0.5, 1, (len(task), coef.shape[1]))
    return x, (x * coef[task]).sum(1) + task / 3 + rng.normal(0, noise, len(task)), task


def related(sizes=(4, 9, 15, 30), width=6):
    rng = np.random.default_rng(1)
    return rows_for(rng.normal(size=width) + 0.4 * rng.normal(size=(len(sizes), width)), sizes)


def by_feature(w, kind=2):
    return cp.sum(cp.norm(w, kind, axis=0))


# The model, whether its loss is divided by each task's rows, and its penalty on W = P + Q.
OBJECTIVES = {
    "ridge": (Ridge(lam=2), False, lambda p, q: 2 * cp.sum_squares(p + q)),
    "shared_ridge": (
        SharedRidge(lam=2, task_lam={"1": 0.1}),
        False,
        lambda p, q: cp.sum(cp.square(q), axis=1) @ np.array([2, 0.1, 2, 2]),
    ),
    "mtfl": (MTFL(gamma=0.05), True, lambda p, q: 0.05 * cp.square(cp.normNuc(p + q))),
    "diagonal": (MTFL(gamma=0.05, diagonal=True), True, lambda p, q: 0.05 * cp.square(by_feature(p + q))),
    "mtrl": (
        MTRL(l1=0.2, l2=0.1),
        True,
        lambda p, q: 0.1 * cp.sum_squares(p + q) + 0.05 * cp.square(cp.normNuc(p + q)),
    ),
    "dirty": (Dirty(l1=0.5, l2=0.2), True, lambda p, q: 0.5 * by_feature(p, "inf") + 0.2 * cp.sum(cp.abs(q))),
    "rmtfl": (RMTFL(l1=0.4, l2=0.45), True, lambda p, q: 0.4 * by_feature(p) + 0.45 * by_feature(q.T)),
    "robust_low_rank": (RobustLowRank(l1=0.5, l2=0.4), True, lambda p, q: 0.5 * cp.normNuc(p) + 0.4 * by_feature(q.T)),
}


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_convex_solver_reaches_cvxpys_optimum(name, intercept):
    (x, y, task), (model, divided, penalty) = related(), OBJECTIVES[name]
    model = clone(model).set_params(intercept=intercept).fit(x, y, task)
    p, q, b = cp.Variable((4, 6)), cp.Variable((4, 6)), cp.Variable(4)
    errors = (cp.sum_squares(x[task == t] @ (p + q)[t] + b[t] * intercept - y[task == t]) for t in range(4))
    objective = sum(each / (np.sum(task == t) if divided else 1) for t, each in enumerate(errors)) + penalty(p, q)
    alike = [p[t] == p[0] for t in range(1, 4)] if name == "shared_ridge" else []
    best = cp.Problem(cp.Minimize(objective), alike).solve(cp.CLARABEL)
    q.value = getattr(model, "own_coef_", np.zeros((4, 6)))
    p.value, b.value = model.coef_ - q.value, model.intercept_
    assert model.converged_ and objective.value == pytest.approx(best, rel=1e-6)


def test_pooled_is_one_ridge_over_all_rows():
    x, y, task = related()
    w, b = cp.Variable(6), cp.Variable()
    cp.Problem(cp.Minimize(cp.sum_squares(x @ w + b - y) + 3 * cp.sum_squares(w))).solve(cp.CLARABEL)
    np.testing.assert_allclose(Pooled(lam=3).fit(x, y, task).predict(x, task), x @ w.value + b.value, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "error"), [(Ridge(lam=1), 0.6373), (SharedRidge(lam=3), 0.3533), (SharedRidge(lam=0.01), 0.4347)]
)
def test_the_demos_known_errors_from_arrays_and_from_the_command(model, error, cli):
    train, test = (pd.read_csv(DEMO / f"{name}.csv") for name in ("train", "test"))
    model = clone(model).set_params(intercept=False).fit(train.filter(like="x"), train.y, train.task)
    assert ((model.predict(test.filter(like="x"), test.task) - test.y) ** 2).mean() == pytest.approx(error, abs=5e-5)
    words = [f"data.path={DEMO}/train.csv", f"data.test_path={DEMO}/test.csv", "data.targets=y", "data.split.val=0"]
    words += [f"model={model.name}", f"model.lam={model.lam}", "model.scale=false", "model.intercept=false"]
    status, output, _ = cli("train", "data=table", "data.task_column=task", "logger=csv", *words)
    assert status == 0 and f"{error**0.5:.3f}"[:-1] in output.partition("(pooled)")[2].partition("rmse")[2].split()[0]


def test_mtrl_without_its_ridge_is_mtfl():
    rows = related()
    np.testing.assert_allclose(MTRL(l1=0, l2=0.2).fit(*rows).coef_, MTFL(gamma=0.1).fit(*rows).coef_, atol=1e-6)


def test_shared_ridge_tends_to_pooled():
    ends = (SharedRidge(lam=1e9, intercept=False), Pooled(lam=0, intercept=False))
    np.testing.assert_allclose(*(each.fit(*related()).coef_ for each in ends), atol=1e-6)


def test_rmtfl_without_outliers_is_the_multi_task_lasso():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 8))
    y = x[:, :3] @ rng.normal(size=(3, 4)) + rng.normal(size=(40, 4))
    ours, theirs = RMTFL(l1=0.8, l2=1e6).fit(x, y), MultiTaskLasso(0.4, tol=1e-12).fit(x, y)
    assert not ours.coef_.any(0).all()
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), atol=1e-5)


def test_the_t_process_tends_to_the_gaussian_hierarchical_model():
    """Against that model's marginal likelihood, maximised directly."""
    x, y, task = related([10] * 25, 2)
    parts = [(x[task == t], y[task == t]) for t in range(25)]

    def posed(v):
        root = np.array([[v[2], 0], [v[3], v[4]]])
        return v[:2], root @ root.T, [a @ root @ root.T @ a.T + np.exp(v[5]) * np.eye(10) for a, _ in parts]

    def loss(v):
        mean, _, spreads = posed(v)
        gaps = (b - a @ mean for a, b in parts)
        return sum(np.linalg.slogdet(s)[1] + g @ np.linalg.solve(s, g) for g, s in zip(gaps, spreads, strict=True))

    mean, sigma, spreads = posed(minimize(loss, [0, 0, 1, 0, 1, 0]).x)
    expected = [mean + sigma @ a.T @ np.linalg.solve(s, b - a @ mean) for (a, b), s in zip(parts, spreads, strict=True)]
    found = TProcess(nu=1e9, prior=1e-9, intercept=False, tol=1e-9).fit(x, y, task)
    np.testing.assert_allclose(found.coef_, expected, atol=1e-4)


@pytest.mark.parametrize("sizes", [(4, 9, 15, 30), [5] * 12])
def test_mjlgps_smoothed_objective_is_the_formula_and_never_rises(sizes):
    x, y, task = related(sizes)
    model = MJLGP(l1=0.1, l2=0.05, tol=1e-12).fit(x, y, task)
    w, a, om = model.coef_.T, np.linalg.inv(model.feature_covariance_), np.linalg.inv(model.task_covariance_)
    loss = np.sum((model.predict(x, task) - y) ** 2 / np.bincount(task)[task])
    penalties = 0.05 * np.trace(w.T @ a @ w) + 0.025 * np.trace(a @ w @ om @ w.T)
    assert model.objective_[-1] == pytest.approx(loss + penalties + model.eps / 2 * (a.trace() + 0.05 * om.trace()))
    assert len(model.objective_) > 5 and (np.diff(model.objective_) <= 1e-12).all()


@pytest.mark.parametrize("kind", [MJLGP, MTRL])
def test_planted_positive_negative_and_absent_relations_are_found(kind):
    u, v = 3 * np.linalg.qr(np.random.default_rng(0).normal(size=(12, 2)))[0].T
    covariance = kind().fit(*rows_for(np.stack([u, u, -u, v]), 60)).task_covariance_
    found = covariance[0] / np.sqrt(covariance[0, 0] * covariance.diagonal())
    assert found[1] > 0.7 and found[2] < -0.7 and abs(found[3]) < 0.15


@pytest.mark.parametrize("kind", [RMTFL, TProcess])
def test_a_planted_outlier_is_found(kind):
    rng, coef = np.random.default_rng(0), np.zeros((12, 15))
    coef[:, :3], coef[7] = 1 + 0.1 * rng.normal(size=(12, 3)), 1.5 * rng.normal(size=15)
    model = kind().fit(*rows_for(coef, 40))
    assert model.outliers_[7] and model.outlier_score_[7] > 4 * np.delete(model.outlier_score_, 7).max()
    assert model.outliers_.sum() == 1


@pytest.mark.parametrize("kind", REGRESSORS)
def test_constant_and_collinear_columns_more_columns_than_rows_and_a_task_of_one_row(kind):
    x, y, task = related((1, 4, 5, 6), 20)
    x = np.column_stack([x, np.full(len(x), 7), 2 * x[:, 0]])
    model = kind().fit(x, y, task)
    assert np.mean((model.predict(x, task) - y) ** 2) <= y.var() and np.abs(model.coef_[:, 20]).max() < 1e-6


@pytest.mark.parametrize("kind", REGRESSORS)
def test_the_chosen_penalties_follow_the_units(kind):
    x, y, task = related((20, 20, 30, 30))
    plain, scaled = kind().fit(x, y, task).predict(x, task), kind().fit(100 * x, y / 10, task).predict(100 * x, task)
    assert np.std(10 * scaled - plain) < 0.05 * plain.std()


def test_label_columns_with_gaps_equal_rows_with_a_task():
    x, y, task = related()
    wide = np.where(task[:, None] == np.arange(4), y[:, None], np.nan)
    np.testing.assert_allclose(SharedRidge().fit(x, wide).coef_, SharedRidge().fit(x, y, task).coef_)


def test_an_unseen_task_gets_the_shared_part_or_an_error():
    x, y, task = related()
    model = SharedRidge(lam=1).fit(x, y, task)
    with pytest.warns(DataWarning, match="Unseen tasks"):
        np.testing.assert_allclose(model.predict(x[:1], [9]), x[0] @ model.shared_coef_ + model.shared_intercept_)
    with pytest.raises(PolytaskError, match="no shared part"):
        Ridge(lam=1).fit(x, y, task).predict(x[:1], [9])


def test_a_solver_that_stops_short_says_so():
    with pytest.warns(DataWarning, match="did not converge in 2"):
        assert not Dirty(l1=0.01, l2=0.01, max_iter=2).fit(*related()).converged_


def test_lspc_gives_probabilities_for_classes_that_no_line_separates():
    rng = np.random.default_rng(0)
    x, task = rng.normal(size=(900, 2)), rng.integers(3, size=900)
    y = np.where((x**2).sum(1) > 1.4, "out", "in")
    model = LSPC().fit(x[:600], y[:600], task[:600])
    assert (model.predict(x[600:], task[600:]) == y[600:]).mean() > 0.9
    np.testing.assert_allclose(model.predict_proba(x, task).sum(1), 1)


@pytest.mark.parametrize("floor", [0.0, -1e-13, np.nan])
def test_the_search_for_a_penalty_ends_on_an_exact_fit(floor):
    assert search({"lam": 1.0}, lambda tried: tried["lam"] if tried["lam"] > 0.01 else floor)["lam"] <= 0.1
