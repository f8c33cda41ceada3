"""One wild value neither flattens its column nor passes unremarked."""

import numpy as np
import pandas as pd
import pytest
from support import encoded_like, exported_inputs, no_warning, prepared, quick_fit, with_label

from polytask import DataWarning, PolytaskError

WHOLE = {"val": 0, "test": 0}


def table(rows=1000):
    rng = np.random.default_rng(0)
    x = rng.normal(50, 10, rows).round(2)
    return pd.DataFrame({"x": x, "z": rng.normal(size=rows), "y": (x + rng.normal(0, 2, rows)).round(2)})


@pytest.mark.parametrize("rows", [20, 200, 1000, 20_000])
@pytest.mark.parametrize("wild", [[999999], [-1e12, 999999], [300, 1500, 9000, 50_000, 300_000]], ids=len)
def test_the_scale_is_that_of_the_bulk_at_every_size(rows, wild):
    frame = table(rows)
    wild = wild if rows >= 1000 else wild[:2]
    frame.loc[: len(wild) - 1, "x"] = wild
    assert 7 < prepared(frame, targets="y", split=WHOLE).transform.features[0].scale < 35


@pytest.mark.parametrize("model", ["ple", "ridge"])
def test_one_wild_input_costs_no_accuracy(model):
    frame = table().assign(y=lambda rows: rows.y > 50)
    frame.loc[prepared(frame, targets="y").train.ids[3], "x"] = 999999
    assert quick_fit(frame, "y", model=model, epochs=5).metrics["test"]["y"]["auc"] > 0.97


@pytest.mark.parametrize(("column", "noun"), [("x", "column"), ("y", "the label")])
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_wild_value_is_named_with_its_row(column, noun, split):
    frame = table()
    frame.loc[row := getattr(prepared(frame, targets="y"), split).ids[7], column] = 999999
    with pytest.warns(
        DataWarning, match=rf"999999 in {noun} '{column}': 1 row, from data row {row + 1}\..*=\[999999\]"
    ):
        prepared(frame, targets="y")


def test_a_common_code_is_named_even_where_it_is_not_far():
    frame = table().assign(z=lambda rows: (300 * rows.z.abs()).round())
    frame.loc[4::6, ["x", "z"]] = -200
    with pytest.warns(
        DataWarning, match=r"-200 in column 'x' \(and in 'z'\): 166 rows, from data row 5.*missing=\[-200\]"
    ):
        prepared(frame, targets="y")


def test_ordinary_shapes_are_left_alone():
    rng = np.random.default_rng(0)
    columns = {
        "skewed": rng.lognormal(0, 1.5, 2000),
        "mostly_zero": rng.lognormal(7, 0.5, 2000) * (rng.random(2000) < 0.1),
        "clusters": np.where(rng.random(2000) < 0.7, rng.normal(0, 0.01, 2000), rng.normal(100, 10, 2000)),
        "counts": rng.poisson(2, 2000) - 1,
    }
    with no_warning():
        data = prepared(pd.DataFrame(columns).assign(y=rng.normal(size=2000)), targets="y", split=WHOLE)
    for feature in data.transform.features:
        assert feature.clip is None and feature.scale == pytest.approx(columns[feature.column].std(), rel=0.35)


@pytest.mark.parametrize("source", ["frame", "point.csv", "comma.csv"])
def test_a_missing_value_is_an_empty_cell_in_training_prediction_and_export(source):
    coded = table(200).assign(kind=np.resize(["a", "b", "Unknown"], 200), flag=np.resize([0, 1, 1, -200], 200))
    coded.loc[::5, "x"] = coded.loc[1::7, "y"] = -200
    emptied = coded.replace([-200, "Unknown"], np.nan)
    coded.to_csv("point.csv", index=False, float_format="%.3f")
    coded.to_csv("comma.csv", index=False, sep=";", decimal=",")
    source = coded if source == "frame" else source
    with no_warning():
        data = prepared(source, targets="y", drop="z", missing=[-200, "unknown"])
    assert data.fingerprint == prepared(emptied, targets="y", drop="z").fingerprint
    np.testing.assert_array_equal(encoded_like(data, source), encoded_like(data, emptied))
    np.testing.assert_allclose(exported_inputs(data, coded.to_dict("records")), encoded_like(data, emptied), rtol=1e-6)


def test_missing_values_can_be_named_by_column():
    frame = with_label(a=[0, 1.5, 2.5], b=[0, 1.5, 2.5])
    model = quick_fit(frame, "y", missing={"A": 0}, model="ridge")
    assert np.isnan(encoded_like(model, frame[:1])).tolist() == [[True, False]]
    with pytest.raises(PolytaskError, match=r"no column 'c' \(data.missing\)"):
        prepared(frame, targets="y", missing={"c": 0})


def test_the_export_holds_outliers_in_as_predict_does():
    frame = table()
    frame.loc[0, "x"] = 999999
    data = prepared(frame, targets="y", split=WHOLE)
    found = encoded_like(data, frame[:3])
    assert 4 < found[0, 0] < 10
    np.testing.assert_allclose(exported_inputs(data, frame[:3].to_dict("records")), found, rtol=1e-6)
    assert prepared(frame, targets="y", split=WHOLE, numeric="x").train.rows.inputs.numeric[0, 0] > 10_000
