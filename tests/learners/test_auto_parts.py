"""The weights of a blend, and how `model=auto` shares out its time. The clock is a made-up one."""

import os
import time
from pathlib import Path

import cvxpy as cp
import joblib
import lightgbm
import numpy as np
import pytest
import torch
from rich.console import Console
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import log_loss
from support import quick_fit, shop

from polytask import PolytaskError
from polytask.learners.blend import budget
from polytask.learners.blend.weights import blend_weights, blended, cross_blended
from polytask.learners.folds import FoldPlan
from polytask.learners.job import Ended, FoldRun
from polytask.rows.dataset import Split
from polytask.run import fold_runs
from polytask.run.executor import pool_of
from polytask.schema import Schema
from polytask.tasks.base import KINDS, Task

SCHEMA = Schema(targets=[Task(name=name, kind="regression") for name in "ab"])
ALL = np.ones((3, 2), bool)


def members_and_rows(rows=300, weights=None):
    """The first member suits a, the second b, and the third is the first with more noise."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(rows, 2)) * [1, 100]
    errors = rng.normal(size=(3, rows, 2)) * np.array([[0.3, 90], [0.9, 30], [0.1, 10]])[:, None]
    errors[2] += 2 * errors[0]
    return y + errors, Split.of(SCHEMA, SCHEMA.blank_inputs(rows), y, np.arange(rows), weights)


def test_the_weights_are_halfway_between_a_targets_best_and_the_best_for_all():
    row_weights = np.random.default_rng(1).uniform(0.1, 3, (300, 2))
    predictions, rows = members_and_rows(weights=row_weights)
    w = cp.Variable(3, nonneg=True)

    def loss(at):
        y, shares = rows.values[:, at], row_weights[:, at] / row_weights[:, at].sum()
        return shares @ cp.square(predictions[:, :, at].T @ w - y) / (shares @ (y - shares @ y) ** 2)

    def best(objective):
        cp.Problem(cp.Minimize(objective), [cp.sum(w) == 1]).solve()
        return w.value.copy()

    expected = [(best(loss(at)) + best(loss(0) + loss(1))) / 2 for at in (0, 1)]
    found = blend_weights(SCHEMA, predictions, rows, ALL)
    np.testing.assert_allclose(found.T, expected, atol=1e-3)
    assert not found[2].any()


@pytest.mark.parametrize("averages_logits", [False, True])
def test_a_binary_tasks_weights_minimise_the_log_loss_of_what_its_kind_combines(monkeypatch, averages_logits):
    if averages_logits:
        monkeypatch.setattr(KINDS["binary"], "combine", Task.combine)
    monkeypatch.setattr("polytask.learners.blend.weights.OWN_SHARE", 1)
    rng, schema = np.random.default_rng(0), Schema(targets=[Task(name="y", kind="binary", classes=("no", "yes"))])
    parts = 2 * rng.normal(size=(2, 500))
    y, logits = 1.0 * (rng.random(500) < expit(parts.sum(0))), parts * [[3], [1]]
    rows = Split.of(schema, schema.blank_inputs(500), y[:, None], np.arange(500))

    def mixed(share):
        return expit([share, 1 - share] @ logits) if averages_logits else [share, 1 - share] @ expit(logits)

    best = minimize_scalar(lambda share: log_loss(y, mixed(share)), bounds=(0, 1)).x
    found = blend_weights(schema, expit(logits)[:, :, None], rows, np.ones((2, 1), bool))
    assert found[0, 0] == pytest.approx(best, abs=0.01)
    np.testing.assert_allclose(blended(schema, expit(logits)[:, :, None], found)[:, 0], mixed(found[0, 0]), atol=1e-6)


def test_equal_members_share_equally_and_a_target_without_labels_follows_the_others():
    predictions, rows = members_and_rows()
    rows.values[:, 1] = np.nan
    found = blend_weights(SCHEMA, predictions[[0, 0, 1]], rows, ALL)
    assert found[0, 0] == pytest.approx(found[1, 0], abs=1e-3) and found[:, 1] == pytest.approx(found[:, 0], abs=1e-3)


def test_a_member_has_no_weight_in_a_target_that_it_left_out():
    predictions, rows = members_and_rows()
    takes = np.array([[True, False], [True, True], [True, True]])
    found = blend_weights(SCHEMA, predictions, rows, takes)
    predictions[0, :, 1] = 1e6
    assert (blend_weights(SCHEMA, predictions, rows, takes) == found).all() and found[0, 1] == 0 and found[0, 0] > 0.8
    np.testing.assert_allclose(found[1:, 1], blend_weights(SCHEMA, predictions[1:], rows, ALL[1:])[:, 1])


def test_without_time_the_first_member_for_each_target_still_trains():
    targets = {"a": "y", "b": "y", "c": "yz", "d": "yz"}
    members = {name: FoldPlan({name: FoldRun(None, "1")}, {}, own) for name, own in targets.items()}
    pace = budget.Budget(members, 1e-9, 1, budget.Clock(Path(), time.monotonic()), Console(quiet=True))
    assert [run for run, _ in pace.schedule("abcd")] == ["a", "c"]


def test_a_rows_label_has_no_say_in_its_out_of_fold_blend():
    predictions, rows = members_and_rows()
    folds = np.arange(300) % 3
    before = cross_blended(SCHEMA, predictions, rows, folds, ALL)
    rows.values[folds == 0] = predictions[2, folds == 0]
    after = cross_blended(SCHEMA, predictions, rows, folds, ALL)
    assert (after == before)[folds == 0].all() and (after != before)[folds != 0].all()
    assert not np.allclose(after, blended(SCHEMA, predictions, blend_weights(SCHEMA, predictions, rows, ALL)))


@pytest.mark.parametrize(("seconds", "trained"), [(1000, 3), (100, 3), (30, 2), (1, 1)])
def test_members_that_would_train_for_ever_share_the_budget(monkeypatch, seconds, trained):
    now = [0.0]

    monkeypatch.setattr(budget.time, "monotonic", lambda: now[0])
    members = {
        name: FoldPlan({f"{name}-{fold}": FoldRun(None, "1") for fold in range(5)}, {}, ("y",)) for name in "abc"
    }
    pace = budget.Budget(members, seconds, 1, budget.Clock(Path(), 0), Console(quiet=True))
    for wave in ([0], [1, 2, 3, 4]):
        for run, training in pace.schedule([f"{name}-{fold}" for name in members for fold in wave]):
            now[0] += 1 + training
            pace.record(run, Ended(1 + training, training))
    assert list(pace.left_out) == list("abc")[trained:]
    assert trained == 1 or 0.6 * seconds < now[0] <= 0.86 * seconds
    assert budget.Clock(Path(), now[0]).seconds == now[0]  # a resumed run goes on counting


def test_a_worker_dies_alone_and_the_pool_ends_at_once_without_pgrep(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pool_of(2) as pool:
        going = pool.submit(time.sleep, 600)
        with pytest.raises(PolytaskError, match="lack of memory"):
            pool.submit(os._exit, 1).result()
        assert pool.submit(abs, -2).result() == 2 and not going.done()
        start = time.monotonic()
    assert time.monotonic() - start < 10 and going.done()


@pytest.mark.slow
def test_a_member_whose_library_fails_is_left_out(monkeypatch):
    def failing(*_, **__):
        raise lightgbm.basic.LightGBMError("Check failed: (best_split) > (0)\nat line 12")

    monkeypatch.setattr(lightgbm.Booster, "update", failing)
    auto = {"name": "auto", "portfolio": ["lightgbm", "ridge"], "seconds": 50}
    blend = quick_fit(shop(120), "spend", model=auto, folds=2).metrics["blend"]
    assert list(blend["members"]) == ["ridge"]
    assert blend["left_out"] == {"lightgbm": "It failed with LightGBMError: Check failed: (best_split) > (0)."}


def test_a_run_keeps_within_a_containers_cpu_quota(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)  # which reads the quota
    seen, before = [], torch.get_num_threads()
    monkeypatch.setattr(
        fold_runs, "pool_of", lambda workers: seen.append((workers, torch.get_num_threads())) or pool_of(1)
    )
    torch.set_num_threads(4)
    try:
        quick_fit(shop(120), "spend", model={"name": "auto", "portfolio": ["ridge"]}, folds=2)
        assert seen == [(1, 1)] and torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)
