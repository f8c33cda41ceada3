"""The defaults that follow from a table's shape."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import pearsonr
from support import binary_tasks, prepared, quick_fit, shop

from polytask.columns._numeric_layers import Smooth
from polytask.columns.base import LayerOptions
from polytask.core.features import Feature
from polytask.nn.sizing import sized
from polytask.schema import Schema
from polytask.tables.screening import column_emphasis

NULLS = {"name": "ple", "hidden": None, "dropout": None, "activation": None}


@pytest.mark.parametrize(
    ("rows", "tasks", "groups", "expected"),
    [
        (1000, 2, 0, ([64], 0.15, "silu")),
        (1000, 1, 20, ([32], 0.15, "silu")),
        (200_000, 2, 0, ([32], 0, "relu")),
        (200_000, 1, 1000, ([16], 0, "relu")),
    ],
)
def test_a_network_is_sized_by_its_rows_and_tasks(rows, tasks, groups, expected):
    schema = Schema(targets=binary_tasks(tasks), groups=tuple(map(str, range(groups))))
    assert tuple(sized(NULLS, schema, rows).values())[1:] == expected


def test_a_given_size_stays_and_the_model_stores_what_was_chosen():
    stored = quick_fit(shop(), "spend", epochs=1, model={"dropout": 0}).module.settings
    assert (stored["model"]["hidden"], stored["model"]["dropout"], stored["encoder"]["frequencies"]) == ([64], 0, 8)


def test_a_smooth_number_is_scaled_by_its_quartiles_and_a_trend_is_held():
    features = [Feature(column="", role="numeric", input="numeric", part=part) for part in ("value", "value", "trend")]
    layer = Smooth(features, LayerOptions(1, 4, 0, sparse=False, smooth=True))
    even = torch.linspace(-2, 2, 101)
    layer.prepare(torch.stack([even, 8.0 * (even > 1.9), even], 1))
    x = torch.tensor([[1, 1e30, torch.nan], [8, 0, 0], [1, 50, -50]])
    units = torch.tensor([[0.5, 1e6, 0], [2, 0, 0], [0.5, 1, -1]])
    torch.testing.assert_close(layer(x)[0], units / (1 + (units / 3) ** 2).sqrt())


def wide_table(rows, columns):
    """Only the first three columns matter."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (rows, columns))).add_prefix("c")
    return frame.assign(
        a=frame.c0 + frame.c1 + rng.normal(0, 0.2, rows), b=frame.c1 - frame.c2 + rng.normal(0, 0.2, rows)
    )


def test_the_emphasis_of_a_column_follows_its_correlations():
    data = prepared(wide_table(200, 30), targets=["a", "b"])
    rows, x = data.train.rows, data.train.rows.inputs.numeric
    links = np.array([[len(x) * pearsonr(column, y)[0] ** 2 for column in x.T.numpy()] for y in rows.labels.T.numpy()])
    floor = len(x) / (20 * 30)
    for copies, evidence in {1: links.mean(0, keepdims=True) - 3, 2: links - 1 - 8**0.5}.items():
        expected = floor + (1 - floor) * evidence.clip(0) / (evidence.clip(0) + 4)
        np.testing.assert_allclose(column_emphasis(data.schema, rows, x, copies), expected, atol=1e-4)
    assert (column_emphasis(data.schema, rows, x[:, :5], 1) == 1).all()


@pytest.mark.slow
def test_the_default_network_finds_a_few_columns_among_many():
    assert quick_fit(wide_table(400, 300), ["a", "b"], epochs=25).metrics["summary"]["test"]["score"] > 0.75
