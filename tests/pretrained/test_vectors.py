"""Vectors as inputs."""

import json

import numpy as np
import pandas as pd
import pytest
from backbones import vectors_of, with_vectors
from support import assert_export_matches, prepared, quick_fit

from polytask import PolytaskError


@pytest.mark.parametrize(
    "spelt",
    [
        lambda v: v.tolist(),
        lambda v: json.dumps(v.tolist()),
        lambda v: f"[{' '.join(map(str, v))}]",
        lambda v: ";".join(map(str, v)).replace(".", ","),
    ],
    ids=["lists", "json", "numpy", "decimal commas"],
)
def test_a_vector_is_one_feature_however_it_is_spelt(spelt, request):
    frame = with_vectors()
    named = {"vectors": "v"} if "commas" in request.node.name else {}
    data = prepared(frame.assign(v=frame.v.map(spelt, na_action="ignore")), targets="y", **named)
    assert [(each.role, each.items) for each in data.schema.features] == [("vector", 5)]
    expected = np.stack([np.full(5, np.nan), *frame.v[1:]])[data.train.ids]
    np.testing.assert_array_equal(data.train.rows.inputs["vectors"], expected)


def test_rows_of_bits_are_vectors_and_other_whole_numbers_are_lists():
    numbers = np.random.default_rng(0).integers(0, 9, (60, 6))
    frame = pd.DataFrame({"bits": list(numbers % 2), "ids": list(numbers), "y": numbers[:, 0] / 2})
    frame["band"] = ["[0.5, 1.5)", "[1.5, 2.5)"] * 30
    assert prepared(frame, targets="y").transform.columns == {"band": "categorical", "bits": "vector", "ids": "list"}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1.5, 2]", "it has 2 numbers, where the others have 5"),
        ("[1, 2, ..., 5]", "is not a list of numbers"),
        ("[1, 2, 3, 4, inf]", "infinite"),
    ],
)
def test_a_wrong_vector_is_refused_with_its_row(cell, message):
    frame = with_vectors().assign(v=lambda rows: rows.v.map(lambda v: json.dumps(v.tolist()), na_action="ignore"))
    frame.loc[41, "v"] = cell
    with pytest.raises(PolytaskError, match=f"Column 'v', data row 42: .*{message}"):
        prepared(frame, targets="y", vectors="v")


@pytest.mark.slow
def test_a_linear_model_of_vectors_is_explained_exactly_and_exported():
    frame = with_vectors()
    model = quick_fit(frame, "y", model="ridge")
    np.testing.assert_allclose(model.explain(frame[1:])["y"].sum(axis=1), model.predict(frame[1:]).y, atol=1e-6)
    assert model.evaluate(frame[1:])["tasks"]["y"]["r2"] > 0.98
    assert_export_matches(model, frame[:9])


@pytest.mark.slow
def test_a_gap_in_a_vector_keeps_its_place():
    frame = with_vectors()[1:].reset_index(drop=True)
    frame["v"] = [np.where(np.arange(5) == row % 5, np.nan, v).tolist() for row, v in enumerate(frame.v)]
    model = quick_fit(frame, "y", model="ridge")
    np.testing.assert_array_equal(vectors_of(model, frame), np.array(frame.v.tolist(), np.float32))
    rows = [{"v": [None if np.isnan(each) else each for each in v]} for v in frame.v[:5]]
    np.testing.assert_allclose(model.predict(rows).y, model.predict(frame, keep="v").y[:5], atol=1e-6)
    assert_export_matches(model, frame[:5])
