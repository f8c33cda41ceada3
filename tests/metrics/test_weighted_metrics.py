"""Weighted metrics against scikit-learn's `sample_weight`, and against rows that are repeated."""

import numpy as np
import pytest
from sklearn import metrics as sk
from support import MIXED, random_rows

from polytask.core.weighted_metrics import best_threshold
from polytask.metrics.monitor import Monitor, validation_rows
from polytask.metrics.scores import Scores, score
from polytask.metrics.values import task_metrics, with_weights
from polytask.rows.dataset import Split
from polytask.tasks import Task

N = 400


def example(kind):
    """Predictions, with ties where they are binary, and labels."""
    rng = np.random.default_rng(0)
    chances = rng.random(N).round(2).clip(0.01, 0.99) + 1e-4
    return {
        "binary": (chances, (rng.random(N) < chances).astype(int)),
        "multiclass": (rng.dirichlet(np.ones(4), N), rng.integers(0, 4, N)),
        "regression": (chances, chances + rng.normal(size=N)),
    }[kind]


def of(kind, predicted, labels, **more):
    return task_metrics(Task(name="y", kind=kind), np.array(predicted), np.array(labels), 0.3, **more)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_a_whole_weight_is_the_row_that_many_times(kind):
    (p, y), rng = example(kind), np.random.default_rng(1)
    times, users = rng.integers(0, 4, N), rng.integers(-1, 40, N)
    found = of(kind, p, y, users=users, weights=times / 7)
    repeated = of(kind, p.repeat(times, 0), y.repeat(times), users=users.repeat(times))
    assert with_weights(found) == pytest.approx(repeated | {"rows": N}, abs=1e-6)  # torchmetrics gives float32
    assert found.items() >= of(kind, p, y, users=users).items()


@pytest.mark.parametrize(
    ("kind", "name", "reference"),
    [
        ("binary", "auc", sk.roc_auc_score),
        ("binary", "pr_auc", sk.average_precision_score),
        ("binary", "f1", lambda y, p, **w: sk.f1_score(y, p >= 0.3, **w)),
        ("multiclass", "auc", lambda y, p, **w: sk.roc_auc_score(y, p, multi_class="ovr", **w)),
        ("multiclass", "f1", lambda y, p, **w: sk.f1_score(y, p.argmax(1), average="macro", **w)),
        ("multiclass", "log_loss", sk.log_loss),
        ("regression", "r2", sk.r2_score),
    ],
)
def test_any_weights_agree_with_scikit_learn(kind, name, reference):
    (p, y), weights = example(kind), np.random.default_rng(1).lognormal(size=N)
    assert of(kind, p, y, weights=weights)[f"weighted_{name}"] == pytest.approx(reference(y, p, sample_weight=weights))


def test_what_weights_of_zero_leave_undefined_is_null():
    p, y = example("binary")
    one_class = of("binary", p, y, weights=1.0 * y)
    assert one_class["weighted_auc"] is None and one_class["auc"] > 0.5 and one_class["weighted_log_loss"] > 0
    assert set(with_weights(of("binary", p, y, weights=np.zeros(N))).values()) == {None, N}


def test_the_tuned_threshold_has_the_best_weighted_f1():
    p, y = example("binary")
    weights = np.where(y, 1.0, 9.0) * (np.arange(N) % 5 > 0)
    best = max(sk.f1_score(y, p >= cut, sample_weight=weights) for cut in np.unique(p))
    assert sk.f1_score(y, p >= best_threshold(p, y == 1, weights), sample_weight=weights) == pytest.approx(best)


def test_only_the_tasks_with_weights_get_weighted_figures():
    schema, rows = random_rows((MIXED[2], MIXED[2].model_copy(update={"name": "d"})), rows=N, groups=("g", "h"))
    rng, h = np.random.default_rng(0), rows.inputs.group.numpy() == 1
    (y, p), weights = rng.normal(size=(2, N, 2)), np.column_stack([rng.integers(0, 4, N), np.ones(N)])
    scores = score(schema, p, Split.of(schema, rows.inputs, y, np.arange(N), weights))
    tasks, summary = scores.tasks, scores.summary
    assert tasks["h.c"]["weighted_r2"] == pytest.approx(sk.r2_score(y[h, 0], p[h, 0], sample_weight=weights[h, 0]))
    assert "weighted_r2" in summary["pooled"]["c"] and "weighted_r2" not in summary["pooled"]["d"] | tasks["h.d"]
    each = [tasks["g.c"]["weighted_r2"], tasks["h.c"]["weighted_r2"], tasks["g.d"]["r2"], tasks["h.d"]["r2"]]
    assert summary["weighted_score"] == summary["mean"]["weighted_r2"] == pytest.approx(np.mean(each))
    assert summary["score"] == pytest.approx(np.mean([task["r2"] for task in tasks.values()]))


@pytest.mark.parametrize("name", ["score", "weighted_score", "mse", "c.mse", "c.weighted_r2", "mae"])
def test_the_monitor_ranks_by_the_weighted_figure(name):
    """The MAE is tied, so that the loss decides."""
    monitor = Monitor(name, random_rows(MIXED[2:])[0])
    plainly_better = Scores({"c": {"r2": 0.9, "mse": 1, "mae": 1, "weighted_r2": 0.1, "weighted_mse": 9}}, {})
    better = Scores({"c": {"r2": 0.1, "mse": 9, "mae": 1, "weighted_r2": 0.9, "weighted_mse": 1}}, {})
    assert monitor.rank(better, MIXED[2:]) > monitor.rank(plainly_better, MIXED[2:])


def test_rows_without_weight_do_not_let_a_task_stop_alone():
    schema, rows = random_rows(MIXED[::2], rows=N)
    weights = np.column_stack([5.0 * (np.arange(N) < 20), np.ones(N)])
    val = Split.of(schema, rows.inputs, rows.labels.numpy(), np.arange(N), weights)
    assert validation_rows(schema, val) == [20, N]
