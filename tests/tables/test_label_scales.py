"""The means and deviations by which labels are scaled for training."""

import numpy as np
import pandas as pd
import pytest
from support import assert_export_matches, prepared, quick_fit

import polytask
from polytask.tables.labels.scales import Moments

UNITS = {"grams": 1e6, "kilos": 1e3, "tonnes": 1.0}


def shops(rows=900, seed=0, units=UNITS):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "shop": rng.choice(list(units), rows)})
    return frame.assign(y=(10 + frame.x + rng.normal(0, 0.2, rows)) * frame.shop.map(units))


def test_moments_in_blocks_are_the_weighted_ones_of_all_rows():
    rng = np.random.default_rng(0)
    values, weights, group = rng.normal(1e6, 3, 500), rng.random(500), np.sort(rng.integers(0, 3, 500))
    moments = Moments(3)
    for block in np.split(np.arange(500), [7, 300]):
        moments.add(values[block], weights[block], group[block])
    for at in range(3):
        own = {"weights": weights[group == at]}
        mean = np.average(values[group == at], **own)
        deviation = np.average((values[group == at] - mean) ** 2, **own) ** 0.5
        assert (moments.mean[at], moments.deviation[at]) == pytest.approx((mean, deviation), rel=1e-9)


@pytest.mark.parametrize(("weight", "label"), [(0, 1e30), (1e-15, 1e4)])
def test_rows_without_weight_do_not_set_the_scale(weight, label):
    frame = shops(units={"tonnes": 1}).assign(w=1.0)
    frame.loc[:80, ["w", "y"]] = weight, label
    model = quick_fit(frame, tasks=[{"name": "y", "weight": "w"}], epochs=8)
    assert model.schema.targets[0].scale == pytest.approx(1, rel=0.1)
    assert model.metrics["test"]["y"]["weighted_r2"] > 0.9


@pytest.mark.parametrize("tails", [0, 2])
def test_tasks_in_the_same_units_share_a_scale(tails):
    frame = shops(3000, units={f"shop{at}": 1 + at / 100 for at in range(100)})
    frame["y"] *= np.random.default_rng(1).lognormal(0, tails, 3000)
    assert not prepared(frame, targets=["y"], task_column="shop").schema.scales


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("regression", {}),
        ("regression", {"folds": 2}),
        ("regression", {"model": "shared_ridge"}),
        ("regression", {"streaming": True}),
        ("quantile", {}),
        ("amount", {}),
        ("count", {}),
    ],
    ids=str,
)
def test_tasks_in_different_units_are_all_learned(kind, settings):
    frame = shops().assign(y=lambda rows: (100 * rows.y).round())
    model = quick_fit(frame, tasks=[{"name": "y", "kind": kind}], task_column="shop", epochs=20, **settings)
    new = shops(seed=1).assign(y=lambda rows: 100 * rows.y)
    new["error"] = (model.predict(new).y - new.y) ** 2
    by_shop = new.groupby("shop")
    assert (1 - by_shop.error.mean() / by_shop.y.var()).min() > 0.85


@pytest.mark.slow
def test_own_scales_reach_the_export_explanations_unseen_tasks_and_init():
    frame, new = shops(), shops(30, 1)
    model = quick_fit(frame, ["y"], task_column="shop", epochs=10, run_dir="run")
    assert_export_matches(model, new)
    np.testing.assert_allclose(model.explain(new)["y"].sum(axis=1), model.predict(new).y, rtol=1e-5)
    known = model.predict({"x": [1, 1, 1], "shop": list(UNITS)}).y
    assert model.predict({"x": 1, "shop": "other"}, unseen_tasks=True).y[0] == pytest.approx(known.mean())
    grown = quick_fit(shops(seed=2, units=UNITS | {"loads": 1e-3}), init="run", epochs=10)
    assert min(task["r2"] for task in grown.metrics["test"].values()) > 0.85


def test_intervals_and_comparisons_suit_each_tasks_units():
    frame, new = shops(1500), shops(3000, 1)
    bounds = quick_fit(frame, ["y"], task_column="shop", model="ridge").predict(new, coverage=0.9)
    widths = (bounds["y.high"] - bounds["y.low"]) / new.shop.map(UNITS)
    assert widths.groupby(new.shop).median().between(0.5, 0.85).all()  # the noise alone makes 0.66
    found = polytask.compare(frame, ["y"], task_column="shop", models=["ridge"], folds=0, verbose=False)
    assert found["models"]["ridge"]["val_score"] == pytest.approx(1 / 1.04, abs=0.02)
