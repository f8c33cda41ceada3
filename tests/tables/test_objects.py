"""Each field of a nested object is a column, whichever way the rows come in."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import encoded_like, exported_inputs, prepared, quick_fit

from polytask import DataWarning, PolytaskError
from polytask.predictor.predicting import plain_inputs
from polytask.serving.answers import Answers
from polytask.serving.bodies import PredictBody

RNG = np.random.default_rng(0)
ROWS = [
    {"buyer": {"age": age, "home": {"city": city}, "tags": [city, "x"]}, "price": price, "paid": age + price}
    for age, city, price in zip(
        RNG.integers(18, 50, 80).tolist(),
        RNG.choice(["Oslo", "Rome"], 80).tolist(),
        RNG.random(80).round(2).tolist(),
        strict=True,
    )
]
FLAT = pd.json_normalize(ROWS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return quick_fit(
        ROWS, "paid", model="ridge", combine={"paid": 1}, run_dir=tmp_path_factory.mktemp("objects") / "run"
    )


@pytest.mark.parametrize(
    "source", ["t.jsonl", "t.parquet", "t.csv", "json.csv", "parts", "rows", "pandas", "polars", "arrow"]
)
def test_objects_train_as_their_flat_table(source):
    frame = pd.DataFrame(ROWS)
    (
        frame.to_json("t.jsonl", orient="records", lines=True),
        frame.to_parquet("t.parquet"),
        frame.to_csv("t.csv", index=False),
    )
    frame.assign(buyer=frame.buyer.map(json.dumps)).to_csv("json.csv", index=False)
    Path("parts").mkdir()
    frame[:30].to_parquet("parts/a.parquet"), frame[30:].to_json("parts/b.json", orient="records")
    source = {"rows": ROWS, "pandas": frame, "polars": pl.DataFrame(ROWS), "arrow": pa.table(frame)}.get(source, source)
    found, expected = prepared(source, targets="paid"), prepared(FLAT, targets="paid")
    assert found.transform.columns == expected.transform.columns
    np.testing.assert_array_equal(encoded_like(found, source), encoded_like(expected, FLAT))
    np.testing.assert_array_equal(encoded_like(found, FLAT), encoded_like(expected, source))


def test_settings_name_a_field_or_a_whole_object():
    def inputs(**settings):
        return set(prepared(ROWS, **settings).transform.columns)

    assert inputs(targets="paid", drop="buyer") == {"price"}
    assert inputs(targets="paid", drop=["buyer.home", "buyer.tags"]) == {"price", "buyer.age"}
    assert inputs(targets="paid", categorical="buyer") == {"price", "buyer"}
    assert "buyer.age" not in inputs(tasks=[{"name": "old", "label": "buyer.age > 30"}])


def test_every_way_to_predict_agrees(model):
    rows = [*ROWS[:3], {"buyer": None, "price": 0.5}]
    expected = model.predict(pd.concat([FLAT[:3], pd.DataFrame({"price": [0.5]})])).paid.to_numpy()
    np.testing.assert_allclose(model.predict(rows).paid, expected, rtol=1e-6)
    np.testing.assert_allclose(model.predict(rows[3:]).paid, expected[3:], rtol=1e-6)
    np.testing.assert_allclose(model.predict(rows[0]).paid, expected[:1], rtol=1e-6)
    (answer,) = Answers(model)([PredictBody(rows=rows)])
    np.testing.assert_allclose([row["paid"] for row in answer["predictions"]], expected, rtol=1e-6)
    assert plain_inputs(model, ROWS[:3], takes_unseen=False) is not None
    data = prepared(ROWS, targets="paid")
    np.testing.assert_allclose(exported_inputs(data, rows), encoded_like(data, rows))


def test_an_object_or_one_field_is_kept(model):
    frame = pd.DataFrame(ROWS[:4])
    kept = model.predict(frame, keep=["buyer", "buyer.age"])
    assert kept.buyer.tolist() == frame.buyer.tolist() and kept["buyer.age"].tolist() == FLAT["buyer.age"][:4].tolist()
    assert list(model.rank({"price": 0.5}, frame[["buyer"]]))[:2] == ["buyer", "paid"]


def test_what_an_object_lacks_is_said(model):
    with pytest.warns(DataWarning, match="no object in column 'buyer' has 'buyer.age'"):
        model.predict([{"buyer": {"home": None, "tags": []}, "price": 1}])
    with pytest.raises(PolytaskError, match="has 'Ann' in data row 1, where training had objects"):
        model.predict([{"buyer": "Ann", "price": 1}])
    with pytest.raises(PolytaskError, match="lacks the model's columns 'buyer.age'"):
        model.predict([{"price": 1}])
