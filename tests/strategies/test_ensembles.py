import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.ensemble import AdaBoostClassifier
from support import EVERY_KIND, assert_export_matches, binary_tasks, quick_fit, random_rows, shop

import polytask
from polytask.strategies.adaboost import boosted
from polytask.tasks.base import Task
from polytask.trained.modules.combined import Viewing


def members_of(model):
    return [replace(model, module=member) for member in model.module.members]


@pytest.mark.parametrize(("strategy", "model"), [("ensemble", "ple"), ("bagging", "ple"), ("bagging", "ridge")])
def test_the_squared_error_is_the_members_mean_less_their_spread(strategy, model):
    """The ambiguity decomposition (Krogh and Vedelsby 1994), so it is never above their mean."""
    fitted, rows = (
        quick_fit(shop(), tasks=EVERY_KIND, model=model, strategy={"name": strategy, "members": 3}),
        shop(99, 1),
    )
    for task, labels in (("spend", rows.spend), ("clicked", rows.clicked == "yes")):
        each = np.stack([member.predict(rows)[task] for member in members_of(fitted)])
        assert each.var(0).mean() > 0
        error = np.square(fitted.predict(rows)[task] - labels).mean()
        assert error == pytest.approx(np.square(each - labels.to_numpy()).mean() - each.var(0).mean(), rel=1e-5)


@pytest.mark.slow
def test_weights_follow_the_validation_loss_and_votes_are_counted():
    rows, val = shop(99, 1), shop(150, 2)
    weighted, voted = (
        quick_fit(
            shop(),
            tasks=EVERY_KIND,
            val_path=val,
            calibrate=False,
            strategy={"name": "ensemble", "members": 3, "combine": rule},
        )
        for rule in ("weighted", "vote")
    )
    members = members_of(weighted)
    trust = [1 / np.square(member.predict(val).spend - val.spend).mean() for member in members]
    expected = np.average([member.predict(rows).spend for member in members], 0, trust)
    np.testing.assert_allclose(weighted.predict(rows).spend, expected, rtol=1e-5)
    shares = np.mean([member.predict(rows).clicked > 0.5 for member in members], 0)
    np.testing.assert_allclose(voted.predict(rows).clicked, shares, atol=2e-3)


@pytest.mark.slow
def test_a_member_on_some_columns_ignores_the_others_when_saved_refitted_and_exported():
    strategy = {"name": "bagging", "members": 2, "feature_fraction": 0.5}
    quick_fit(shop(), tasks=EVERY_KIND, strategy=strategy, refit=True, run_dir="run")
    model, rows, other = polytask.load("run"), shop(30, 1), shop(30, 2)
    for member in members_of(model):
        assert isinstance(member.module, Viewing)
        changed = [member.predict(rows.assign(**{name: other[name]})) for name in model.transform.columns]
        assert sum(not each.equals(member.predict(rows)) for each in changed) == len(changed) / 2
    assert_export_matches(model, rows)


def test_adaboost_weights_match_the_worked_example_of_schapire_and_freund():
    """Ten points, and three members with three mistakes each ("Boosting", 2012, table 1.1). Their alpha is half ours."""
    schema, rows = random_rows(binary_tasks(1), 10)
    for mistakes, error, published in (([0, 1, 2], 3 / 10, 0.42), ([5, 6, 8], 3 / 14, 0.65), ([3, 4, 9], 3 / 22, 0.92)):
        wrong = torch.isin(torch.arange(10), torch.tensor(mistakes))[:, None]
        alpha, shrink, rows = boosted(schema, rows, wrong)
        assert float(alpha) / 2 == pytest.approx(published, abs=0.005)
        assert float(shrink) == pytest.approx(2 * math.sqrt(error * (1 - error)))
        assert float(rows.weights[wrong].sum()) == pytest.approx(5) == float(rows.weights[~wrong].sum())


def test_samme_matches_scikit_learn():
    schema, rows = random_rows((Task(name="t", kind="multiclass", classes=tuple("abcd")),), 200)
    x, y = rows.inputs.numeric.numpy(), rows.labels[:, 0].numpy()
    reference = AdaBoostClassifier(n_estimators=6, random_state=0).fit(x, y)
    for member, expected in zip(reference.estimators_, reference.estimator_weights_, strict=True):
        alpha, _, rows = boosted(schema, rows, torch.tensor(member.predict(x) != y)[:, None])
        assert float(alpha) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("settings", [{"model": "ple"}, {"model": "ridge", "task_column": "city"}])
def test_the_training_error_stays_under_the_exponential_bound(settings):
    frame = shop().drop(columns=["spend", "bought"])
    strategy, split = {"name": "adaboost", "members": 5}, {"val": 0, "test": 0}
    model = quick_fit(frame, ["clicked", "tier"], strategy=strategy, split=split, **settings)
    rounds = model.metrics["rounds"]["members"]
    assert all(each["train_error"] <= each["bound"] < 1 for each in rounds)
    assert rounds[-1]["train_error"] == pytest.approx(
        1 - model.evaluate(frame)["summary"]["mean"]["accuracy"], abs=1e-5
    )


def test_adaboost_refuses_a_number():
    with pytest.raises(polytask.PolytaskError, match="is for classes, not for 'spend'. Use strategy=bagging"):
        quick_fit(shop(), ["clicked", "spend"], strategy="adaboost")
