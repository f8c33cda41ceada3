"""Linear and Gaussian-process models behind the same runner as networks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import EVERY_KIND, assert_export_matches, quick_fit, real_data, shop

import polytask
from polytask import DataWarning, PolytaskError
from polytask.learners import LEARNERS
from polytask.nn import MODELS

QUICK = {"mtgp": {"steps": 15, "batch": 100}}


def shops(rows=900, seed=0):
    """Six shops in two groups, whose sales follow different columns."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd")).assign(shop=rng.choice(list("uvwxyz"), rows))
    signal = 2 * np.where(frame.shop < "x", frame.a, frame.b)
    sold = rng.random(rows) < 1 / (1 + np.exp(1 - signal))
    return frame.assign(sales=50 + 10 * signal + rng.normal(0, 5, rows), sold=sold)


@pytest.mark.parametrize("name", sorted({*LEARNERS.names()} - {*MODELS.names(), "auto", "root_lightgbm"}))
def test_every_solved_model_learns_on_a_task_column_and_saves(name):
    model = quick_fit(shops(), "sold", drop="sales", task_column="shop", model={"name": name, **QUICK.get(name, {})})
    assert model.metrics["summary"]["test"]["pooled"]["auc"] > 0.7
    model.save("saved")
    assert polytask.load("saved").predict(shops(9, 1)).equals(model.predict(shops(9, 1)))


@pytest.mark.parametrize("name", ["shared_ridge", "mjlgp"])
def test_binary_tasks_are_calibrated(name):
    model = quick_fit(shops(3000), "sold", drop="sales", task_column="shop", model=name)
    assert model.evaluate(shops(20_000, 1))["summary"]["pooled"]["ece"] < 0.025


def test_the_run_folder_holds_what_was_learned():
    model = quick_fit(shops(), "sales", drop="sold", task_column="shop", model="mjlgp", run_dir="run")
    (fit,), arrays = json.loads(Path("run/learned/learned.json").read_text())["fits"], np.load("run/learned/arrays.npz")
    assert sorted(fit["groups"]) == [list("uvw"), list("xyz")]
    assert list(arrays["features"][np.abs(arrays["coef"]).argmax(1)]) == list("aaabbb")
    assert {path.stem for path in Path("run/learned").glob("*.svg")} == {
        "task_correlation",
        "feature_correlation",
        "coef",
    }
    stored = pd.read_parquet("run/predictions/test.parquet")
    np.testing.assert_allclose(model.predict(shops().iloc[stored._row]).sales, stored.sales)


def test_an_unseen_task_is_predicted_from_the_shared_part_or_refused():
    new = shops(50, 1).assign(shop="new")
    with pytest.warns(DataWarning, match="all tasks share"):
        found = quick_fit(shops(), "sales", drop="sold", task_column="shop", model="shared_ridge").predict(new)
    assert np.corrcoef(found.sales, new.a + new.b)[0, 1] > 0.98
    with pytest.raises(PolytaskError, match="'new'"):
        quick_fit(shops(), "sales", drop="sold", task_column="shop", model="ridge").predict(new)


def test_clip_holds_a_prediction_at_the_edge_of_the_training_rows():
    far = shops(2, 1).iloc[[0, 0]].assign(a=[6, 60])
    free, held = (
        quick_fit(shops(), "sales", drop="sold", model={"name": "ridge", "clip": each}) for each in (False, True)
    )
    assert free.predict(far).sales.diff().iloc[1] > 5 and held.predict(far).sales.diff().iloc[1] == 0
    np.testing.assert_allclose(held.predict(far.assign(a=0)), free.predict(far.assign(a=0)))


@pytest.mark.slow
def test_linear_models_export():
    frame = shop()
    frame.loc[::7, "income"] = np.nan
    assert_export_matches(quick_fit(frame, tasks=EVERY_KIND, model="shared_ridge"), frame[:9])
    for name in ("pooled", "lspc"):
        assert_export_matches(quick_fit(shops(), "sold", drop="sales", task_column="shop", model=name), shops(9, 1))


def test_mtgp_is_the_exact_posterior_and_its_deviation_covers_the_errors():
    frame, new = shops(240), shops(600, 1)
    settings = {"model": {"name": "mtgp", "steps": 80}, "split": {"val": 0, "test": 0}}
    model = quick_fit(frame, "sales", drop="sold", task_column="shop", **settings)
    gp, found = {name: each.numpy() for name, each in model.module.state_dict().items()}, model.predict(new)
    (x, task), (at, new_task) = (
        (
            ((f[list("abcd")] - frame[list("abcd")].mean()) / frame[list("abcd")].std(ddof=0)).values,
            f.shop.map("uvwxyz".index).values,
        )
        for f in (frame, new)
    )

    def kernel(a, s, b, t):
        return gp["task_covariance"][s][:, t] * np.exp(-(((a[:, None] - b) / gp["lengths"]) ** 2).sum(2) / 2)

    target = model.schema.targets[0]
    gain, offset = gp["gain"] * target.scale, gp["offset"] * target.scale + target.mean
    cross = kernel(at, new_task, x, task)
    weights = np.linalg.solve(kernel(x, task, x, task) + np.diag(gp["noise"][task]), cross.T).T
    variance = gp["task_covariance"].diagonal()[new_task] - (weights * cross).sum(1) + gp["noise"][new_task]
    np.testing.assert_allclose(found.sales, weights @ (frame.sales - offset[task]) + offset[new_task], atol=0.02)
    np.testing.assert_allclose(found["sales.std"], gain[new_task] * np.sqrt(variance), rtol=1e-3)
    assert 0.88 < ((found.sales - new.sales).abs() < 1.96 * found["sales.std"]).mean() < 0.99
    with pytest.raises(PolytaskError, match="cannot be exported"):
        model.export("model.onnx")


@pytest.mark.parametrize("word", ["strategy=ewc", "weighting=dwa", "gradients=pcgrad", "trainer=ddp"])
def test_what_only_networks_have_is_refused(cli, word):
    status, _, error = cli("train", "model=ridge", word)
    assert status == 2 and f"{word} is for neural models" in error


@real_data("school")
@pytest.mark.slow
def test_sharing_beats_ridge_on_school(cli):
    def r2(name):
        assert cli("train", "data=school", f"model={name}", "logger=csv", f"hydra.run.dir={name}")[0] == 0
        return polytask.load(name).metrics["summary"]["test"]["pooled"]["r2"]

    assert r2("shared_ridge") > 0.37 > r2("ridge")
