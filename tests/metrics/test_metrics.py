"""Metrics against scikit-learn."""

import numpy as np
import pytest
from scipy.special import logit
from sklearn import metrics as sk
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import MIXED, random_rows

from polytask import PolytaskError
from polytask.metrics.monitor import Monitor
from polytask.metrics.scores import Scores, score
from polytask.metrics.values import task_metrics
from polytask.rows.dataset import Split
from polytask.tasks import Task

rng = np.random.default_rng(0)
N = 400


def of(kind, predicted, labels, **more):
    return task_metrics(Task(name="y", kind=kind), np.array(predicted), np.array(labels), **more)


def logistic_slope(chances, came_true, weights=None):
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return model.fit(logit(chances)[:, None], came_true, weights).coef_.item()


def test_binary():
    p, users = rng.random(N).round(2).clip(0.01, 0.99) + 1e-4, rng.integers(0, 60, N)
    y = (rng.random(N) < p).astype(int)
    mixed = [users == user for user in range(60) if len(set(y[users == user])) == 2]
    bins = [(p * 15).astype(int) == b for b in range(15)]
    expected = {
        "auc": sk.roc_auc_score(y, p),
        "pr_auc": sk.average_precision_score(y, p),
        "log_loss": sk.log_loss(y, p),
        "accuracy": sk.accuracy_score(y, p >= 0.3),
        "f1": sk.f1_score(y, p >= 0.3),
        "ece": sum(abs((p[b] - y[b]).sum()) for b in bins) / N,
        "gauc": np.average([sk.roc_auc_score(y[u], p[u]) for u in mixed], weights=[u.sum() for u in mixed]),
        "brier": sk.brier_score_loss(y, p),
        "calibration_slope": logistic_slope(p, y),
        "rows": N,
    }
    assert of("binary", p, y, threshold=0.3, users=users) == pytest.approx(expected, abs=1e-6)


def test_multiclass():
    p, y = rng.dirichlet(np.ones(4), N), rng.integers(0, 4, N)
    found = of("multiclass", p, y)
    assert found["auc"] == pytest.approx(sk.roc_auc_score(y, p, multi_class="ovr"))
    assert found["f1"] == pytest.approx(sk.f1_score(y, p.argmax(1), average="macro"))
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(y, p.argmax(1)))
    assert found["log_loss"] == pytest.approx(sk.log_loss(y, p))
    present = y.clip(0, 2)
    each = [sk.roc_auc_score(present == c, p[:, c]) for c in range(3)]
    assert of("multiclass", p, present)["auc"] == pytest.approx(np.mean(each))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e12])
def test_regression_in_any_unit(unit):
    y = unit * (1000 + rng.normal(size=N))
    p = y + unit * rng.normal(size=N) / 2
    mse = sk.mean_squared_error(y, p)
    expected = {"mse": mse, "rmse": mse**0.5, "mae": sk.mean_absolute_error(y, p), "r2": sk.r2_score(y, p), "rows": N}
    expected["calibration_slope"] = LinearRegression().fit(p[:, None], y).coef_.item()
    assert of("regression", p, y) == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("prefix", ["", "weighted_"])
def test_brier_scores_and_calibration_slopes(prefix):
    rng = np.random.default_rng(0)
    p, weights = rng.dirichlet(np.ones(4) / 3, N), rng.lognormal(size=N) if prefix else None
    y = (np.log(p) / 2 + rng.gumbel(size=p.shape)).argmax(1)  # the predictions are twice too extreme
    binary, classes, number = (
        of(kind, *rows, weights=weights)
        for kind, rows in {"binary": (p[:, 0], y == 0), "multiclass": (p, y), "regression": (p[:, 0], y)}.items()
    )
    slope = prefix + "calibration_slope"
    assert binary[prefix + "brier"] == pytest.approx(sk.brier_score_loss(y == 0, p[:, 0], sample_weight=weights))
    assert classes[prefix + "brier"] == pytest.approx(sk.brier_score_loss(y, p, sample_weight=weights))
    assert binary[slope] == pytest.approx(logistic_slope(p[:, 0], y == 0, weights))
    assert classes[slope] == pytest.approx(logistic_slope(p.max(1), p.argmax(1) == y, weights))
    assert number[slope] == pytest.approx(LinearRegression().fit(p[:, :1], y, weights).coef_.item())


def test_a_slope_is_null_where_it_is_infinite_or_predictions_are_constant():
    labels = [0, 0, 1, 1]
    for chances in ([0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.3, 0.1], [0.3] * 4):
        assert of("binary", chances, labels)["calibration_slope"] is None
    assert of("regression", [0.1] * 4, labels)["calibration_slope"] is None
    assert of("binary", [0, 1, 0, 1.0], labels)["calibration_slope"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("name", ["calibration_slope", "a.weighted_calibration_slope"])
def test_a_slope_cannot_be_monitored(name):
    with pytest.raises(PolytaskError, match="best at 1.* Monitor one of: auc, "):
        Monitor(name, random_rows(MIXED)[0])


def test_undefined_figures_are_null():
    one_class = of("binary", rng.random(5), np.ones(5, int))
    assert one_class["auc"] is None and one_class["pr_auc"] is None and one_class["log_loss"] > 0
    assert of("regression", np.ones(1), np.ones(1))["r2"] is None
    assert set(of("binary", np.empty(0), np.empty(0, int)).values()) == {None, 0}


def test_each_task_is_scored_on_its_own_observed_rows():
    schema, rows = random_rows(MIXED[2:], rows=N, groups=("g", "h"))
    y, p, h = rng.normal(size=(N, 1)), rng.normal(size=(N, 1)), rows.inputs.group.numpy() == 1
    y[::3] = np.nan
    scores, seen = score(schema, p, Split.of(schema, rows.inputs, y, np.arange(N))), ~np.isnan(y[:, 0])
    assert scores.tasks["h"]["r2"] == pytest.approx(sk.r2_score(y[h & seen], p[h & seen]))
    assert scores.summary["pooled"]["r2"] == pytest.approx(sk.r2_score(y[seen], p[seen]))
    assert scores.summary["mcv"]["mse"] == pytest.approx(scores.tasks["g"]["mse"] + scores.tasks["h"]["mse"])


@pytest.mark.parametrize(
    ("name", "first_wins"), [("score", False), ("a.auc", True), ("log_loss", False), ("c.mse", False)]
)
def test_the_monitor_follows_each_metrics_direction(name, first_wins):
    tasks = MIXED[::2]
    monitor = Monitor(name, random_rows(tasks)[0])
    first = Scores({"a": {"auc": 0.9, "log_loss": 0.6}, "c": {"r2": 0.1, "mse": 9.0}}, {})
    second = Scores({"a": {"auc": 0.8, "log_loss": 0.5}, "c": {"r2": 0.5, "mse": 5.0}}, {})
    assert (monitor.rank(first, tasks) > monitor.rank(second, tasks)) == first_wins


def test_the_loss_decides_where_the_monitor_is_undefined():
    monitor = Monitor("score", random_rows(MIXED[:1])[0])
    worse, better = (Scores({"a": {"auc": None, "log_loss": loss}}, {}) for loss in (0.6, 0.5))
    assert monitor.rank(better, MIXED[:1]) > monitor.rank(worse, MIXED[:1])
    with pytest.raises(PolytaskError, match="Did you mean 'a.auc'"):
        Monitor("a.acu", random_rows(MIXED)[0])
