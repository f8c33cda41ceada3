"""`model.distil=true`."""

from pathlib import Path

import further_kinds
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from support import EVERY_KIND, assert_export_matches, prepared, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.core.batch import Batch
from polytask.learners.blend import distilling
from polytask.nn.network import Network

AUTO = {"name": "auto", "portfolio": ["extra_trees", "ridge"], "seconds": 50}
DISTIL = AUTO | {"distil": True}


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    monkeypatch.setattr(distilling, "MIXED_ROWS", 30_000)
    monkeypatch.setattr(distilling, "STEPS", 300)


@pytest.mark.slow
def test_the_saved_model_is_one_network_that_follows_the_blend_and_has_its_own_scores():
    settings = {"tasks": EVERY_KIND, "folds": 2, "calibrate": False, "epochs": 200}
    blend, new = quick_fit(shop(), model=AUTO, **settings), shop(3000, 1)
    quick_fit(shop(), model=DISTIL, run_dir="run", **settings)
    model = polytask.load("run")
    assert type(model.module) is Network and "cv" not in model.metrics
    for column in ("clicked", "spend", "tier.low"):  # no closer, since it smooths the forest's noise away
        assert np.corrcoef(model.predict(new)[column], blend.predict(new)[column])[0, 1] > 0.95
    assert model.evaluate(new)["summary"]["score"] > blend.evaluate(new)["summary"]["score"] - 0.01
    test = shop().iloc[pd.read_parquet("run/predictions/test.parquet")._row]
    assert model.evaluate(test)["tasks"]["spend"] == pytest.approx(model.metrics["test"]["spend"])
    assert model.metrics["val"]["spend"]["r2"] > 0.7 and "spend.low" in model.predict(new, coverage=0.8)
    assert "has taught the saved network" in Path("run/report.html").read_text()
    assert_export_matches(model, new[:20])


@pytest.mark.slow
def test_on_noise_its_held_out_rows_show_chance():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 12))).add_prefix("c")
    model = quick_fit(frame, ["c0", "c1", "c2"], 200, model=DISTIL | {"portfolio": ["extra_trees"]}, folds=2)
    assert model.metrics["summary"]["val"]["score"] < 0.02


@pytest.mark.slow
def test_it_takes_every_kind_and_a_task_column():
    frame = further_kinds.table().assign(shop=["a", "b"] * 250)
    model = DISTIL | {"portfolio": ["lightgbm"]}
    model = further_kinds.fit(frame=frame, model=model, task_column="shop", folds=2, epochs=200)
    further_kinds.assert_is_sound(model)
    assert model.metrics["test"]["a.claims"]["d2"] > 0.3


def test_a_mixed_row_has_whole_columns_of_real_rows_or_numbers_between_theirs():
    data = prepared(shop(50), targets=["spend"])
    real = data.train.rows.inputs
    mixed = distilling.mixed_rows(data.schema, real, 500, torch.Generator().manual_seed(0))
    assert set(map(tuple, mixed.lists.tolist())) <= set(map(tuple, real.lists.tolist()))
    assert (mixed.numeric >= real.numeric.amin(0)).all() and (mixed.numeric <= real.numeric.amax(0)).all()
    assert len(mixed.numeric.unique(dim=0)) > 250


def test_the_loss_is_the_divergence_for_classes_and_else_the_squared_error():
    data = prepared(shop(50), targets=["clicked", "spend", "tier"])
    own, taught = np.random.default_rng(0).normal(size=(2, 5, 4))
    batch = Batch(None, None, None, None, {0: torch.tensor(taught.T).float()})
    found = distilling.Imitation(data.schema)(lambda _: torch.tensor(own), batch)
    binary = [special.expit([-logits[0], logits[0]]) for logits in (taught, own)]
    classes = [special.softmax(logits[2:], 0) for logits in (taught, own)]
    expected = [stats.entropy(*binary), (own[1] - taught[1]) ** 2, stats.entropy(*classes)]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_it_needs_refitted_members():
    with pytest.raises(PolytaskError, match="Remove refit=false"):
        quick_fit(shop(50), "spend", model=DISTIL, refit=False)


def test_a_comparison_refuses_it_before_training():
    with pytest.raises(PolytaskError, match="Compare without model.distil"):
        polytask.compare(shop(50), ["clicked", "spend"], models=["auto"], **{"model.distil": True})
