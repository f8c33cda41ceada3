import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from support import EVERY_KIND, prepared, quick_fit, shop

import polytask
from polytask.core.seeds import derive
from polytask.predictor.modules.trees import tree_columns
from polytask.predictor.predictor import predictions_for


def with_gaps():
    frame = shop()
    frame.loc[::4, "income"] = np.nan
    return frame


def test_the_stored_forest_predicts_as_scikit_learns():
    targets = ["clicked", "spend", "tier"]
    model, data = quick_fit(with_gaps(), targets, model="random_forest"), prepared(with_gaps(), targets=targets)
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
