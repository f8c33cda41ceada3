"""The further kinds in other models, weightings, strategies, folds and comparisons."""

import json
from pathlib import Path

import numpy as np
import pytest
from further_kinds import ALL, SMALL, TASKS, assert_is_sound, fit, table
from support import assert_export_matches

import polytask
from polytask import PolytaskError
from polytask.nn import MODELS
from polytask.objectives import GRADIENTS, WEIGHTINGS


@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in MODELS.names()),
        *({"weighting": name} for name in WEIGHTINGS.names()),
        *({"gradients": name} for name in GRADIENTS.names()),
        {"model": SMALL | {"members": 3}},
        {"model": "single_task", "streaming": True, "refit": True},
        {"task_column": "shop", "calibrate": True, "importance": True, "tune_thresholds": True},
        {"task_column": "shop", "model": "lightgbm"},
        {"folds": 2, "calibrate": True},
        {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.3}},
        {"strategy": {"name": "ensemble", "members": 2, "combine": "weighted"}},
        {"strategy": {"name": "pretrain", "epochs": 1}},
        {"strategy": "finetune"},
    ],
    ids=lambda settings: "-".join(
        each["name"] if isinstance(each, dict) else key if each is True else str(each) for key, each in settings.items()
    ),
)
@pytest.mark.slow(but=["esmm", "aitm", "shared_bottom1", "bagging", "shop-lightgbm", "2-calibrate"])
def test_all_kinds_train_together(settings):
    assert_is_sound(fit(frame=table().assign(shop=["a", "b"] * 250), epochs=1, **settings))


def test_extreme_labels_stay_finite_in_bf16():
    frame = table()
    frame.loc[::50, ["claims", "cost", "days", "years"]] = [10**9, 1e15, -1e12, 1e-6]
    frame.loc[1::50, ["cost", "share", "years"]] = [1e-20, 1.0, 1e6]
    assert_is_sound(fit(frame=frame, trainer={"precision": "bf16-mixed"}, optimizer={"lr": 0.05}))


@pytest.mark.parametrize("model", ["ridge", "shared_bottom"])
@pytest.mark.slow
def test_an_average_of_folds_is_exported(model):
    tasks = [TASKS["ordinal"]] if model == "ridge" else ALL
    assert_export_matches(fit(tasks, model=model, folds=2, epochs=1), table(20))


def test_ewc_samples_labels_of_every_kind_that_has_a_likelihood():
    tasks = [task for kind, task in TASKS.items() if kind != "quantile"]
    model = fit(tasks, strategy="ewc", epochs=1)
    assert all(each.isfinite().all() for each in model.memory.values())
    with pytest.raises(PolytaskError, match=r"cannot fit this kind of task: 'days' \(quantile\)"):
        fit(list(TASKS.values()), strategy="ewc")


def test_meta_learning_takes_an_exposure():
    frame = table(600).assign(shop=np.arange(600) % 20)
    model = fit([TASKS["count"]], frame, task_column="shop", strategy={"name": "maml", "shots": 5}, epochs=1)
    rows = table(20)
    adapted = model.adapt(rows)
    np.testing.assert_allclose(
        adapted.predict(rows.assign(years=2 * rows.years)).claims, 2 * adapted.predict(rows).claims
    )


def test_a_transfer_takes_the_new_tasks_exposure_and_drops_the_old_one():
    frame = table().assign(months=lambda rows: 12 * rows.years)
    fit([TASKS["count"]], frame, drop="months", run_dir="old")
    transfer = {"strategy": {"name": "transfer", "source": "old"}}
    model = fit([TASKS["count"] | {"exposure": "months"}], frame, **transfer)
    assert model.transform.columns == {"x": "numeric", "z": "numeric", "months": "exposure"}
    with pytest.raises(PolytaskError, match="reads 'z' as an input, so it cannot be the exposure"):
        fit([TASKS["count"] | {"exposure": "z"}], frame, **transfer)


@pytest.mark.slow
def test_auto_blends_the_members_that_fit_the_kinds():
    model = fit(model={"name": "auto", "portfolio": ["ridge", "lightgbm", "shared_bottom"], "seconds": 50}, folds=2)
    assert_is_sound(model)
    blend = model.metrics["blend"]
    assert "days" in blend["members"]["ridge"]["tasks_left_out"]
    assert blend["members"]["lightgbm"]["weights"]["days"] > 0.3  # the network has had two epochs


@pytest.mark.slow
def test_a_comparison_judges_each_kind_by_its_own_error():
    trainer = {"max_epochs": 1, "accelerator": "cpu"}
    polytask.compare(
        table(), tasks=ALL, models=["shared_bottom"], seeds=1, folds=0, trainer=trainer, run_dir="c", verbose=False
    )
    entry = json.loads(Path("c/compare.json").read_text())["models"]["lightgbm"]
    metrics = json.loads(Path("c", entry["run_dir"], "metrics.json").read_text())
    judged = {name: task["metric"] for name, task in entry["tasks"].items()}
    assert list(judged.values())[:6] == ["poisson_deviance", "tweedie_deviance", "rps", "pinball_loss", "mse", "auc"]
    for name, metric in judged.items():
        assert entry["tasks"][name]["mean"] == pytest.approx(metrics["test"][name][metric])
    assert entry["test_score"] == pytest.approx(metrics["summary"]["test"]["score"])


def test_lightgbm_fits_a_task_whose_labels_are_all_zero():
    frame = table().assign(shop=["a", "b"] * 250)
    frame.loc[frame.shop == "b", ["claims", "cost", "share"]] = 0
    predicted = fit(frame=frame, task_column="shop", model="lightgbm").predict(frame[frame.shop == "b"])
    assert predicted[["claims", "cost", "share"]].max(axis=None) < 0.01
