"""Copies of a row stay on one side of a random split. Rows that are equal by chance do not."""

import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit


def noise(rows=200, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 4)), columns=list("abcy"))


def sides_of_originals(frame, originals, **settings):
    """In how many of the three splits each original row is."""
    data = prepared(frame, **{"targets": ["y"]} | settings)
    sides = [set(originals[split.ids]) for split in (data.train, data.val, data.test)]
    return np.array([sum(original in side for side in sides) for original in np.unique(originals)]), data


def bits(rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.integers(0, 2, (rows, 41))).add_prefix("b").rename(columns={"b40": "y"})


def prose(rows=200):
    texts = [f"this is the review with the number {number}" for number in range(rows)]
    return pd.DataFrame({"review": texts, "y": np.arange(rows) % 2})


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (noise(), {}),
        (noise()[["a", "y"]].assign(y=lambda rows: rows.y > 0), {}),
        (noise().assign(a=lambda rows: rows.a > 0)[["a", "y"]], {}),
        (bits(), {}),
        (prose(), {"text": ["review"]}),
    ],
    ids=["numbers", "one number and a class", "a fine label", "many bits", "prose"],
)
def test_copies_stay_together_whatever_their_row_number(table, settings):
    originals = np.random.default_rng(1).permutation(np.arange(600) % 200)
    frame = table.iloc[originals].assign(id=np.arange(1, 601))
    sides, data = sides_of_originals(frame, originals, **settings)
    assert (sides == 1).all() and (len(data.val), len(data.test)) == (90, 90)


@pytest.mark.parametrize("label", ["noisy", "settled"])
@pytest.mark.parametrize("inputs", ["grid", "attributes", "one-hot"])
def test_coarse_rows_are_split_as_if_they_all_differed(inputs, label):
    rng = np.random.default_rng(0)
    city = rng.integers(0, 60, 1500)
    frame = {
        "grid": pd.DataFrame({"a": city % 3, "b": city % 4, "c": city % 5}),
        "attributes": pd.DataFrame(rng.normal(size=(60, 3))[city], columns=["lat", "lon", "height"]),
        "one-hot": pd.get_dummies(city, dtype=int).add_prefix("is"),
    }[inputs]
    frame["y"] = (city + (label == "noisy") * rng.normal(0, 9, 1500)) > 30
    all_differ = prepared(frame.assign(x=rng.normal(size=1500)), targets=["y"])
    assert prepared(frame, targets=["y"]).test.ids.tolist() == all_differ.test.ids.tolist()


def test_folds_of_copied_noise_report_chance():
    frame = pd.concat([noise()] * 3).assign(rare=np.arange(600) % 200 == 7)
    metrics = quick_fit(frame, ["y"], model="extra_trees", folds=3, run_dir="run").metrics
    assert max(metrics[split]["y"]["r2"] for split in ("cv", "val", "test")) < 0.1
    cv, test = (pd.read_parquet(f"run/predictions/{split}.parquet") for split in ("cv", "test"))
    assert cv.groupby(cv["_row"] % 200)["_fold"].nunique().max() == 1
    assert len(cv) + len(test) == 600 and not set(cv["_row"] % 200) & set(test["_row"] % 200)


def test_copies_do_not_narrow_an_interval():
    once, five_times = (quick_fit(pd.concat([noise(600)] * times), ["y"], model="ridge").metrics for times in (1, 5))
    widths = [np.ptp(metrics["intervals"]["test"]["y"]["mse"]) for metrics in (once, five_times)]
    assert widths[1] == pytest.approx(widths[0], rel=0.05) and five_times["counts"]["test"]["y"]["groups"] == 90


def test_a_lone_row_that_recurs_often_is_a_common_case_and_an_oversampled_class_is_not():
    frame = noise(1000)
    one, many = np.r_[np.arange(1000), [0] * 30], np.r_[np.arange(1000), np.arange(10).repeat(30)]
    assert sides_of_originals(frame.iloc[one].reset_index(drop=True), one)[0][0] == 3
    assert sides_of_originals(frame.iloc[many].reset_index(drop=True), many)[0].max() == 1
