"""`combine`, `rank`, and an id column's embeddings."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from logs import three_tables
from sklearn.metrics import roc_auc_score
from support import quick_fit, shop

import polytask
from polytask import DataWarning, PolytaskError
from polytask.columns.categorical import CategoryEncoder
from polytask.metrics.rank_score import rank_scores
from polytask.schema import Schema
from polytask.tasks.base import Task

LOG, USERS, ITEMS = three_tables()
CONTEXT = {"user": 7, "seen": ["I3", "I4"]}
pytestmark = pytest.mark.xdist_group("rank_score")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranker")
    quick_fit(
        polytask.history(LOG, of="item", by="user", time="at", name="seen", length=4, where="click"),
        tasks=["click", {"name": "spend", "kind": "amount"}],
        join=[{"path": USERS, "key": "user"}, {"path": ITEMS, "key": "item"}],
        sequences={"column": "seen", "like": "item"},
        categorical="user",
        drop="at",
        group="user",
        combine={"click": 2, "spend": 0.5},
        run_dir=folder,
    )
    return folder


@pytest.mark.slow
def test_the_score_is_stored_predicted_exported_and_judged_against_every_task(run):
    model, stored = polytask.load(run), pd.read_parquet(run / "predictions/test.parquet")
    np.testing.assert_allclose(stored.rank_score, stored.click**2 * stored.spend**0.5)
    judged = model.metrics["rank_score"]["test"]
    assert judged["tasks"]["click"]["auc"] == pytest.approx(roc_auc_score(stored["click.label"], stored.rank_score))
    assert judged["tasks"]["spend"].keys() == {"auc", "gauc", "ndcg@10", "recall@10", "mrr"}
    rows = polytask.history(LOG, of="item", by="user", time="at", name="seen", length=4, where="click").iloc[
        stored["_row"]
    ]
    assert model.evaluate(rows)["rank_score"]["tasks"]["spend"] == pytest.approx(judged["tasks"]["spend"])

    model.export("m.onnx")
    spec = json.loads(Path("m_inputs.json").read_text("utf-8"))
    feed = runpy.run_path("m_prepare.py")["Preparer"](spec)(rows.to_dict("records"))
    assert spec["outputs"][-1]["task"] == "rank_score"
    np.testing.assert_allclose(onnxruntime.InferenceSession("m.onnx").run(None, feed)[-1], stored.rank_score, rtol=1e-4)


def test_the_report_shows_what_each_power_does(run):
    metrics = polytask.load(run).metrics
    tried = metrics["rank_score"]["trade_offs"]["by_power"]["spend"]
    assert tried["powers"] == [0, 0.25, 0.5, 1, 2]
    assert tried["tasks"]["click"][0] == pytest.approx(metrics["val"]["click"]["ndcg@10"])
    assert tried["tasks"]["click"][2] == metrics["rank_score"]["val"]["tasks"]["click"]["ndcg@10"]
    assert "as the power of spend moves from 0.5" in (run / "report.html").read_text()


def test_rank_orders_what_predict_gives_and_encodes_the_context_once(run, monkeypatch):
    model, candidates = polytask.load(run), ITEMS[["item"]].assign(note="kept").set_axis(range(100, 140))
    expected = pd.concat([candidates, model.predict(candidates.assign(user=7, seen=[CONTEXT["seen"]] * 40))], axis=1)
    rows, encode = {}, CategoryEncoder.__call__

    def counting(self, cells):
        rows[self.feature["column"]] = len(cells.positions)
        return encode(self, cells)

    monkeypatch.setattr(CategoryEncoder, "__call__", counting)
    pd.testing.assert_frame_equal(model.rank(CONTEXT, candidates, top=5), expected.nlargest(5, "rank_score"))
    assert (rows["user"], rows["country"], rows["item"]) == (1, 1, 40)
    candidates.to_csv("items.csv", index=False)
    for others in ("items.csv", pl.from_pandas(candidates)):
        assert list(model.rank(CONTEXT, others)["item"]) == list(expected.nlargest(40, "rank_score")["item"])
    assert model.rank(CONTEXT, candidates[:0]).shape == (0, expected.shape[1])
    model.combine = {"click": -1}
    assert model.rank(CONTEXT, candidates).index[0] == expected.click.idxmin()


def test_what_cannot_be_ranked_is_named(run):
    model, candidates = polytask.load(run), ITEMS[["item"]]
    for call, message in (
        (lambda: model.rank({"seen": []}, candidates), "Neither the context nor the candidates have 'user'"),
        (lambda: model.rank(CONTEXT, candidates.assign(user=1)), "both have 'user'"),
        (lambda: model.rank(LOG[["user"]], candidates), "context has 1,200 rows"),
        (lambda: model.rank(CONTEXT, candidates, top=0), "top must be"),
        (lambda: replace(model, combine={}).rank(CONTEXT, candidates), "no score to rank by"),
        (lambda: quick_fit(shop(), ["clicked", "tier"], combine={"clickd": 1}), "Did you mean 'clicked'"),
        (lambda: quick_fit(shop(), ["clicked", "tier"], combine={"tier": 1}), "'tier' has classes"),
        (lambda: quick_fit(shop(), ["clicked"], combine={"clicked": 0}), "Every power"),
    ):
        with pytest.raises(PolytaskError, match=message):
            call()


def test_an_id_columns_embeddings_are_the_networks_own(run, cli):
    model = polytask.load(run)
    found, feature = model.embeddings("Item", ITEMS["item"]), model.schema.feature("item")
    inputs = model.schema.blank_inputs(1)
    inputs.categorical[0, model.schema.position(feature)] = feature.categories.index("i5") + 1
    vectors = model.module.encoder.parts["categorical"](inputs.categorical.T)
    assert found["item"][5] == "I5" and model.embeddings("item", "I5")["item"].tolist() == ["I5"]
    torch.testing.assert_close(torch.tensor(found.embedding[5]), vectors[:, model.schema.position(feature).start, 0])
    assert cli("export", run, "--embeddings", "user", "-o", "users.parquet")[0] == 0
    assert sorted(pd.read_parquet("users.parquet").user) == list(range(60))
    with pytest.warns(DataWarning, match="did not keep 1 id"):
        model.embeddings("item", ["new"])
    with pytest.raises(PolytaskError, match="no embeddings for 'price'"):
        model.embeddings("price")


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (-30, 1), (30, 1e-16)], ids=["both signs", "negative", "tiny"])
def test_the_better_candidate_comes_first_whatever_the_sign_and_unit(shift, unit):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["quality", "price", "hour"])
    frame = frame.assign(gain=(frame.quality + shift) * unit, margin=(frame.price + shift) * unit)
    model = quick_fit(frame, ["gain", "margin"], model="ridge", combine={"gain": 1})
    assert (found := model.predict(frame)).rank_score.equals(found.gain)
    steps = np.array([-1, 0.5, -2, 1.5, -0.3])
    for powers, prices in [({"gain": 1}, 0), ({"gain": 2, "margin": 1}, steps), ({"gain": 0.5, "margin": -1}, -steps)]:
        model.combine = powers
        ranked = model.rank({"hour": 0}, pd.DataFrame({"quality": steps, "price": prices}))
        assert ranked.quality.tolist() == sorted(steps, reverse=True), powers


def test_a_model_that_was_stored_without_the_rule_keeps_its_scores():
    schema = Schema(targets=[Task(name="gain", kind="regression")])
    assert rank_scores(schema, np.array([[-2.0], [3.0]]), {"gain": 1}).tolist() == [1e-12, 3]
