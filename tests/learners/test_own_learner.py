"""examples/knn_learner.py, wherever a model can stand."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor
from support import EVERY_KIND, ROOT, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.learners import LEARNERS, MODULES, Learner

PLUGINS = ["knn_learner"]


@pytest.fixture(autouse=True)
def example(monkeypatch):
    """Other tests list the registries, and must not find the example there."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    for registry in (LEARNERS, MODULES):
        registry.names()
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    yield
    sys.modules.pop("knn_learner", None)


def test_every_model_has_a_learner():
    assert all(issubclass(LEARNERS[name], Learner) for name in LEARNERS.names())
    assert {"ple", "ridge", "lightgbm", "auto"} <= set(LEARNERS.names())


def test_it_predicts_as_scikit_learn_does():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=list("aby"))
    train, new = frame[:100], frame[100:]
    model = quick_fit(train, "y", plugins=PLUGINS, model={"name": "knn", "neighbours": 4}, split={"val": 0, "test": 0})
    scaled = (frame[["a", "b"]] - train[["a", "b"]].mean()) / train[["a", "b"]].std()
    expected = KNeighborsRegressor(4).fit(scaled[:100], train.y).predict(scaled[100:])
    np.testing.assert_allclose(model.predict(new).y, expected, atol=1e-5)


@pytest.mark.slow
def test_its_folds_are_saved_and_load_only_with_the_plugin():
    model = quick_fit(shop(300), tasks=EVERY_KIND, plugins=PLUGINS, model="knn", folds=2, run_dir="run")
    assert model.metrics["cv"]["clicked"]["auc"] > 0.7
    shop(9, 1).to_csv("new.csv", index=False)
    script = (
        "import sys, polytask\n"
        "try: polytask.load('run')\n"
        "except polytask.PolytaskError as error: print(error)\n"
        f"sys.path.append({str(ROOT / 'examples')!r})\n"
        "import knn_learner\n"
        "polytask.load('run').predict('new.csv').to_parquet('out.parquet')"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "module 'neighbours', which is not registered" in printed
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), model.predict("new.csv"))


def test_it_is_a_member_of_a_blend():
    frame = shop(200).assign(ring=lambda rows: (rows.visits - 10).abs())[["visits", "ring", "clicked"]]
    blend = {"name": "auto", "portfolio": ["ridge", "knn"]}
    members = quick_fit(frame, ["ring", "clicked"], plugins=PLUGINS, model=blend, folds=2).metrics["blend"]["members"]
    assert members["knn"]["weights"]["ring"] > 0.5


@pytest.mark.slow
def test_it_is_compared_without_the_settings_of_networks():
    settings = {"seeds": 2, "folds": 0, "scheduler": "cosine", "trainer": {"max_epochs": 1}, "verbose": False}
    result = polytask.compare(shop(200), ["clicked", "spend"], plugins=PLUGINS, models="knn", **settings)
    assert not result["failed"] and result["models"]["knn"]["baseline"] == "single_task"
    assert result["models"]["knn"]["tasks"]["clicked"]["mean"] > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": [{"name": "spend", "kind": "quantile"}]}, r"model=knn cannot fit this kind of task: 'spend'"),
        ({"targets": "spend", "gradients": "pcgrad"}, "is for neural models"),
        ({"targets": "spend", "batch_size": 8}, "data.batch_size would have no effect"),
        ({"targets": "spend", "model": {"name": "knn", "neighbors": 3}}, "Did you mean 'neighbours'"),
    ],
)
def test_what_it_does_not_take_is_refused(settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(60), plugins=PLUGINS, **{"model": "knn"} | settings)
