"""`data.join`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from logs import three_tables
from support import assert_export_matches, encoded_like, no_warning, prepared, quick_fit

import polytask
from polytask import DataWarning, PolytaskError
from polytask.core.settings import checked
from polytask.tables.prepare import prepare
from polytask.tables.spec import TableSpec

LOG, USERS, ITEMS = three_tables()
MERGED = LOG.merge(USERS, how="left").merge(ITEMS, how="left")
TARGETS = ["click", "spend"]


def files(users=USERS, items=ITEMS):
    users.to_csv("users.csv", index=False, sep=";", decimal=",")
    items.to_parquet("items.parquet")
    return [{"path": "users.csv", "key": "User"}, {"path": "items.parquet", "key": "item"}]


@pytest.fixture(scope="module")
def model():
    join = [{"path": USERS, "key": "user"}, {"path": ITEMS, "key": "item"}]
    return quick_fit(LOG, TARGETS, join=join, drop=["at", "country"])


def test_a_join_gives_the_rows_of_a_merged_table():
    data = prepared(LOG, targets=TARGETS, join=files(USERS.sample(frac=1, random_state=0)))
    assert data.fingerprint == prepared(MERGED, targets=TARGETS).fingerprint
    np.testing.assert_array_equal(encoded_like(data, LOG), encoded_like(data, MERGED))


def test_a_large_streamed_join_keeps_every_row_in_its_place(tmp_path):
    keys = np.random.default_rng(0).integers(0, 5000, 260_000)
    pd.DataFrame({"k": keys, "y": keys * 1.5}).to_parquet("log.parquet", row_group_size=20_000)
    pd.DataFrame({"k": np.arange(5000.0), "x": np.arange(5000) * 1.5})[::-1].to_parquet("side.parquet")
    settings = {"path": "log.parquet", "targets": "y", "drop": "k", "join": {"path": "side.parquet", "key": "k"}}
    data = prepare(checked(TableSpec, settings | {"streaming": True}), shard_folder=tmp_path)
    (x,) = data.transform.features
    assert data.shards and data.training_rows + len(data.val) + len(data.test) == len(keys)
    for split in (data.train, data.test):
        np.testing.assert_allclose(split.rows.inputs.numeric[:, 0] * x.scale + x.center, split.values[:, 0], atol=0.01)


def test_a_side_table_is_read_with_its_own_decimal_mark():
    Path("side.csv").write_text("k;weight;height\n1;1,200;0,5\n2;2,400;1,5\n")
    pd.DataFrame({"k": [1, 2] * 30, "x": [0.5, 1.25, 7.5] * 20, "y": range(60)}).to_csv("log.csv", index=False)
    data = prepared("log.csv", targets="y", join={"path": "side.csv", "key": "k"})
    assert 1.2 <= data.schema.feature("weight").center <= 2.4


def test_a_key_may_come_from_an_earlier_table_and_a_label_from_any():
    countries = pd.DataFrame({"country": ["NO", "BR", "JP"], "tax": [0.25, 0.17, 0.1]})
    join = [{"path": USERS, "key": "user"}, {"path": countries, "key": "country"}]
    tasks = [{"name": "big", "label": "spend > age"}]
    model = quick_fit(LOG, tasks=tasks, join=join, drop=["country", "at"], model="ridge")
    assert [each.columns for each in model.transform.joins] == [("age", "country"), ("tax",)]
    merged = MERGED.assign(tax=MERGED.country.map({"no": 0.25, "br": 0.17, "jp": 0.1}))
    assert model.evaluate(LOG)["tasks"] == model.evaluate(merged)["tasks"]
    assert_export_matches(model, LOG[:9])


@pytest.mark.slow
def test_a_saved_model_keeps_the_columns_it_uses_and_needs_only_the_log(model):
    model.save("saved")
    kept = sorted(list(pd.read_parquet(path)) for path in Path("saved/model/joins").iterdir())
    assert kept == [["item", "price", "tags", "added"], ["user", "age"]]
    with no_warning():
        pd.testing.assert_frame_equal(polytask.load("saved").predict(LOG), model.predict(MERGED))
    assert model.predict(LOG[:0]).shape == (0, 2)
    assert model.explain(LOG[:3])["click"]["price"].abs().min() > 0
    assert_export_matches(model, LOG[:20])
    next(Path("saved/model/joins").iterdir()).write_bytes(b"other")
    with pytest.raises(PolytaskError, match="checksum"):
        polytask.load("saved")


def test_a_column_of_the_input_wins_and_then_a_fresher_table(model, cli):
    dearer = model.predict(MERGED.assign(price=8.0))
    assert not dearer.equals(model.predict(LOG))
    fresh = [{"path": ITEMS[["item"]].assign(price=8.0), "key": "item"}]
    pd.testing.assert_frame_equal(model.predict(LOG, join=fresh), dearer)
    pd.testing.assert_frame_equal(model.predict(LOG.assign(price=8.0)), dearer)
    pd.testing.assert_frame_equal(model.predict(LOG.assign(price=MERGED.price), join=fresh), model.predict(LOG))
    model.save("saved")
    LOG.to_csv("log.csv", index=False)
    fresh[0]["path"].to_csv("fresh.csv", index=False)
    assert cli("predict", "saved", "log.csv", "data.join=[{path: fresh.csv, key: item}]", "-o", "p.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet"), dearer)


def test_keys_without_a_row_are_counted(model):
    lacking = LOG["item"].isin(["I0", "I1"]).sum()
    with pytest.warns(DataWarning, match=rf"no row for the item of {lacking} rows of 1,200 \(I0, I1\)"):
        data = prepared(LOG, targets=TARGETS, join=files(items=ITEMS[2:]))
    assert len(data.train) + len(data.val) + len(data.test) == len(LOG)
    with pytest.warns(DataWarning, match="no row for the item of 1 row"):
        assert torch.tensor(model.predict({"user": 3, "item": "new"}).to_numpy()).isfinite().all()


def test_what_cannot_be_joined_is_named(model):
    with pytest.raises(PolytaskError, match="has 2 rows for item 'I5'"):
        prepared(LOG, targets=TARGETS, join=files(items=pd.concat([ITEMS, ITEMS[5:6]])))
    with pytest.raises(PolytaskError, match=r"has no column 'item' \(`key` of data.join\)"):
        prepared(LOG.drop(columns="item"), targets=TARGETS, join=files())
    with pytest.warns(DataWarning, match="has 'age', as an earlier table does"):
        prepared(LOG, targets=TARGETS, join=files(items=ITEMS.assign(age=ITEMS.price)))
    with pytest.raises(PolytaskError, match=r"lacks the model's column 'item'\."):
        model.predict({"user": 3})
    with pytest.raises(PolytaskError, match="has no column that the model looks up by 'item'"):
        model.predict(LOG, join={"path": ITEMS[["item", "shop"]], "key": "item"})
    with pytest.raises(PolytaskError, match="comes from a join"):
        model.predict(LOG, keep="price")


@pytest.mark.slow
def test_the_average_of_folds_keeps_each_table_once():
    model = quick_fit(LOG, TARGETS, join=files(), folds=2, model="ridge", group="user", combine={"click": 1})
    assert [each.key for each in model.transform.joins] == ["user", "item"]
    pd.testing.assert_frame_equal(model.predict(LOG), model.predict(MERGED))
    assert model.metrics["rank_score"]["cv"]["tasks"]["click"]["gauc"] == pytest.approx(
        model.metrics["cv"]["click"]["gauc"]
    )


def test_stacked_files_may_take_their_label_from_a_side_table():
    Path("logs").mkdir()
    log = pd.DataFrame({"user": np.arange(200) % 50, "x": np.sin(np.arange(200))})
    log[:100].to_csv("logs/1.csv", index=False)
    log[100:].to_csv("logs/2.csv", index=False)
    users = pd.DataFrame({"user": range(50), "churn": np.arange(50) % 2})
    users.to_csv("users.csv", index=False)
    data = prepared(None, path="logs", targets="churn", join=[{"path": "users.csv", "key": "user"}])
    assert len(data.train) + len(data.val) + len(data.test) == 200
