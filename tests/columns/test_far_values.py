"""Large values, placeholders and rounding errors: none hides what the rest of its column says, or is lost itself."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from support import encoded_like, exported_inputs, prepared, quick_fit

WHOLE = {"val": 0, "test": 0}


def orders(share, rows=1500):
    rng = np.random.default_rng(0)
    amount = np.where(rng.random(rows) < share, rng.uniform(2e4, 2e5, rows), rng.uniform(5, 80, rows))
    return pd.DataFrame({"amount": amount, "noise": rng.normal(size=rows), "tax": 0.1 * amount})


@pytest.mark.parametrize("share", [0.003, 0.015, 0.1])
def test_a_linear_model_follows_real_large_values(share):
    model = quick_fit(orders(share), "tax", model="ridge", split=WHOLE)
    amounts = np.array([3e4, 1.5e5, 3e5])
    np.testing.assert_allclose(model.predict({"amount": amounts, "noise": 0 * amounts}).tax, 0.1 * amounts, rtol=0.1)


def test_a_typo_does_not_squeeze_real_large_values():
    frame = orders(0.015)
    frame.loc[0, "amount"] = 1e13
    encoded = encoded_like(prepared(frame, targets="tax", split=WHOLE), {"amount": [3e4, 1.5e5], "noise": [0, 0]})
    assert np.abs(encoded[1] - encoded[0]).max() > 0.5


@pytest.mark.parametrize("share", [0.015, 0.1])
@pytest.mark.slow
def test_a_network_tells_large_values_apart(share):
    model = quick_fit(orders(share), "tax", model="shared_bottom", epochs=30, split=WHOLE)
    np.testing.assert_allclose(model.predict({"amount": [5e4, 1.5e5], "noise": [0, 0]}).tax, [5e3, 1.5e4], rtol=0.3)


def test_a_long_tail_that_no_label_follows_stays_clipped():
    frame = orders(0.1).assign(tax=lambda rows: rows.noise)
    predicted = quick_fit(frame, "tax").predict({"amount": [5e4, 1.5e5], "noise": [0, 0]}).tax
    assert abs(predicted[0] - predicted[1]) < 1e-4


@pytest.mark.parametrize("typos", [[1e6], [5e3, 7e4, 6e4, 8e6, -4e5]], ids=len)
def test_typos_leave_the_slope_of_the_rest(typos):
    frame = orders(0)
    frame.loc[: len(typos) - 1, "amount"] = typos
    model = quick_fit(frame, "tax", model="ridge", split=WHOLE)
    np.testing.assert_allclose(model.predict({"amount": [10, 70], "noise": [0, 0]}).tax, [1, 7], atol=0.2)
    assert abs(model.predict({"amount": 1e15, "noise": 0}).tax[0]) < 100


def contracts(placeholders, share, rows=1000):
    """The label follows the real values, and is 0 where there is none."""
    rng = np.random.default_rng(1)
    days, is_open = rng.integers(0, 1000, rows), rng.random(rows) < share
    real = (np.datetime64("2021-01-01") + days).astype(str) if isinstance(placeholders[0], str) else days
    return pd.DataFrame(
        {"end": np.where(is_open, rng.choice(placeholders, rows), real), "y": ~is_open * days}
    ), ~is_open


@pytest.mark.parametrize(
    ("model", "placeholders", "share"),
    [
        ("ple", ["9999-12-31"], 0.4),
        ("ple", [999999], 0.7),
        ("ridge", ["9999-12-31", "1900-01-01"], 0.6),
        ("ridge", [999998, 999999], 0.3),
        ("ridge", [-9999], 0.9),
        ("ridge", [-9999, 9999], 0.02),
    ],
)
def test_a_placeholder_leaves_the_real_values_apart(model, placeholders, share):
    frame, is_real = contracts(placeholders, share)
    predicted = quick_fit(frame, "y", model=model, epochs=30).predict(frame).y
    assert r2_score(frame.y[is_real], predicted[is_real]) > 0.9 and predicted[~is_real].abs().mean() < 30


def test_a_placeholder_is_set_apart_in_a_column_named_as_numeric_and_in_the_export():
    frame, is_real = contracts([999999], 0.7)
    data = prepared(frame, targets="y", numeric="end", split=WHOLE)
    assert [feature.title for feature in data.transform.features] == ["end", "end (far above)"]
    encoded = encoded_like(data, frame)
    assert encoded[is_real, 0].std() > 0.3
    np.testing.assert_allclose(exported_inputs(data, frame.to_dict("records")), encoded, rtol=1e-6)


def rates(rows=600):
    rng = np.random.default_rng(2)
    net = rng.uniform(5, 300, rows)
    single = net.astype(np.float32)
    columns = {
        "double": net * 0.07 / net,
        "single": (single * np.float32(0.07) / single).astype(float),
        "cancelled": (net + 0.07) - net,
        "residue": net * 1.07 - net - net * 0.07,
    }
    x = rng.normal(size=rows)
    return pd.DataFrame(columns).assign(x=x, y=x + rng.normal(0, 0.3, rows))


def test_a_column_that_varies_only_by_rounding_is_constant():
    frame = rates()
    assert (frame.nunique() > 1).all()
    assert list(prepared(frame, targets="y").transform.columns) == ["x"]


@pytest.mark.parametrize("others", [[np.nan] * 60, [0.19] * 6, [0.19] * 200], ids=len)
def test_rounding_beside_gaps_or_another_value_gets_no_weight(others):
    frame = rates()[["double", "x", "y"]]
    frame.loc[: len(others) - 1, "double"] = others
    model = quick_fit(frame, "y", model="ridge", split=WHOLE)
    assert model.predict({"double": [0.05, 0.07, 0.08], "x": [0, 0, 0]}).y.abs().max() < 0.5


def test_small_real_differences_are_kept():
    rng = np.random.default_rng(3)
    columns = {
        "tiny": rng.integers(0, 5, 300) * 1e-15,
        "latitude": 59.9 + rng.normal(0, 1e-6, 300),
        "julian": 2459000.5 + rng.integers(0, 2, 300),
        "stamp": 1e15 + rng.integers(0, 3, 300),
    }
    assert set(prepared(pd.DataFrame(columns).assign(y=rng.normal(size=300)), targets="y").transform.columns) == {
        *columns
    }


def test_clipping_typos_follows_a_trend_and_holds_a_mistake():
    days = np.arange(1000)
    frame = pd.DataFrame({"day": np.datetime64("2022-01-01") + days, "x": np.sin(days), "y": days + 10 * np.sin(days)})
    model = quick_fit(frame, "y", model={"name": "ridge", "clip": "typos"})
    new = {"day": ["2049-05-19", "2022-01-01", "2022-01-01", "9999-12-31"], "x": [0, 4, 1000, 0]}
    np.testing.assert_allclose(model.predict(new).y, [10_000, 40, 10, 999], rtol=0.05)
