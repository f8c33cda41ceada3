"""The further kinds recover the truth of generated data."""

import numpy as np
import pytest
from further_kinds import ALL, GRADES, TASKS, assert_is_sound, fit, table, truth
from support import assert_export_matches

import polytask


def assert_recovers(model, tolerance):
    rows = table(2000, seed=1)
    predicted = model.predict(rows)
    for name, expected in truth(rows.x.to_numpy(), rows.years.to_numpy()).items():
        if name in predicted:
            assert np.abs(predicted[name] - expected).mean() < tolerance * np.abs(expected).mean(), name
    assert predicted.cost.sum() == pytest.approx(truth(rows.x.to_numpy(), 1)["cost"].sum(), rel=0.05)  # medians: 0.88


def test_a_network_recovers_the_truth(trained):
    assert_recovers(trained[0], 0.1)
    assert trained[0].metrics["test"]["days"]["coverage"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "lightgbm", "leaves": 3, "feature_fraction": 1},
        {"name": "extra_trees", "min_leaf": 100, "trees": 30, "feature_fraction": 1},
        {"name": "random_forest", "min_leaf": 200, "trees": 20, "feature_fraction": 1},
    ],
    ids=lambda model: model["name"],
)
@pytest.mark.slow(but=["lightgbm", "extra_trees"])
def test_trees_recover_the_truth_and_export(model):
    tasks = ALL if model["name"] == "lightgbm" else [task for task in ALL if task != TASKS["quantile"]]
    trees = fit(tasks, table(12_000), model=model)
    assert_recovers(trees, 0.12)
    assert_export_matches(trees, table(30))


@pytest.mark.slow
def test_the_columns_of_a_prediction(trained):
    model, folder = trained
    assert list(model.predict(table(3))) == [
        *("claims", "cost", "cost.nonzero", "grade", *(f"grade.{name}" for name in GRADES)),
        *("days", "days.q10", "days.q90", "share", "bought"),
        *("spend", "spend.nonzero", "spend.joint", "spend.joint.nonzero"),
    ]
    assert_is_sound(polytask.load(folder))
    assert_export_matches(model, table(30))
    assert all(name in (folder / "report.html").read_text() for name in ("tweedie_deviance", "kappa", "coverage"))


def test_intervals_stay_within_the_range_of_the_labels(trained):
    rows = table(3000, seed=2)
    predicted = trained[0].predict(rows, coverage=0.9)
    for name in ("claims", "cost", "share"):
        assert rows[name].between(predicted[f"{name}.low"], predicted[f"{name}.high"]).mean() > 0.87
        assert predicted[f"{name}.low"].min() == 0
    assert predicted["share.high"].max() == 1 and "days.low" not in predicted


def test_contributions_sum_to_the_prediction(trained):
    rows = table(4)
    explained, predicted = trained[0].explain(rows), trained[0].predict(rows)
    for name in ("claims", "cost", "days.q90", "share", "spend.joint"):
        np.testing.assert_allclose(explained[name].sum(axis=1), predicted[name], rtol=1e-4)
    assert explained["claims"].years.abs().min() > 0 and not explained["cost"].years.abs().max() > 1e-3
