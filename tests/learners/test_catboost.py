import catboost
import further_kinds
import numpy as np
import pytest
from support import assert_export_matches, prepared, quick_fit, shop

from polytask.metrics.values import main_value
from polytask.predictor.modules.trees import tree_columns
from polytask.trained.model import predictions_for

QUICK = {"name": "catboost", "rounds": 40}


def test_the_stored_trees_predict_as_catboosts(monkeypatch):
    frame, targets, fitted, fit = shop(), ["clicked", "spend", "tier"], [], catboost.CatBoost.fit
    frame.loc[::4, "income"] = np.nan

    def noted(self, pool, **arguments):
        fitted.append((self, pool.get_baseline()[0]))
        return fit(self, pool, **arguments)

    monkeypatch.setattr(catboost.CatBoost, "fit", noted)
    model, test = quick_fit(frame, targets, model=QUICK), prepared(frame, targets=targets).test.rows.inputs
    x = tree_columns(model.schema, test).numpy()
    expected = np.column_stack([own.predict(x, "RawFormulaVal") + start for own, start in fitted])
    module = getattr(model.module, "inner", model.module)
    np.testing.assert_allclose(module(test).T, expected, atol=1e-5)
    assert np.isfinite(predictions_for(model, test)).all() and model.metrics["summary"]["test"]["score"] > 0.75


@pytest.mark.slow
def test_it_fits_every_kind_for_each_value_of_a_task_column_and_exports():
    frame = further_kinds.table(600).assign(shop=np.where(np.arange(600) < 12, "b", "a"))
    model = further_kinds.fit(frame=frame, model=QUICK, task_column="shop", refit=True)
    further_kinds.assert_is_sound(model)
    assert all(main_value(model.metrics["test"][f"a.{name}"]) > 0.3 for name in ("claims", "share", "days", "grade"))
    assert_export_matches(model, frame[:20])


def test_its_time_limit_stops_it():
    model = quick_fit(shop(), "spend", model={"name": "catboost", "seconds": 1e-6})
    assert model.metrics["train"]["best_epochs"] == {"joint": [1]}
