"""Which rows each fold gets, and a time split's cut dates and gap."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from support import ROOT, prepared, quick_fit

from polytask import PolytaskError

PARTS = ("train", "val", "test")


def visits(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "patient": rng.zipf(1.3, rows) % 40})
    frame["day"] = rng.integers(100, size=rows)
    frame["date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.day, "D")
    return frame.assign(y=rng.normal(size=rows), rare=rng.permutation(rows) < 12)


def parts(frame, **split):
    data = prepared(frame, targets=["y", "rare"], split=split)
    return [frame.iloc[getattr(data, part).ids] for part in PARTS]


def folds(frame, count=4, member=False, **split):
    return [parts(frame, **split, fold={"count": count, "number": n + 1, "member": member}) for n in range(count)]


def test_random_folds_are_stratified_and_cover_all_but_the_test_rows():
    frame = visits()
    *_, test = parts(frame)
    found = folds(frame)
    assert sorted(pd.concat([test, *(scored for *_, scored in found)]).index) == list(frame.index)
    assert np.ptp([scored.rare.sum() for *_, scored in found]) <= 1
    for fold in found:
        assert sorted(pd.concat([test, *fold]).index) == list(frame.index)


def test_every_label_is_spread_evenly():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.random((400, 12)) < np.geomspace(0.02, 0.5, 12)).add_prefix("y")
    frame = labels.assign(x=rng.normal(size=400))
    scored = [
        prepared(frame, targets=list(labels), split={"fold": {"count": 4, "number": n}}).test for n in (1, 2, 3, 4)
    ]
    assert np.ptp([each.values.sum(0) for each in scored], axis=0).max() <= 3  # at random, about 15


@pytest.mark.parametrize("seed", range(3))
def test_no_group_is_in_two_folds_or_in_two_parts_of_one(seed):
    frame, split = visits(seed=seed), {"by": "group", "column": "patient", "seed": seed}
    *_, test = parts(frame, **split)
    found = folds(frame, **split)
    for pieces in ([scored for *_, scored in found], *found):
        groups = [group for piece in (test, *pieces) for group in piece.patient.unique()]
        assert sorted(groups) == sorted(frame.patient.unique()) and all(map(len, pieces))
    assert set(pd.concat([train for train, *_ in found]).index) == set(frame.index) - set(test.index)


def test_folds_of_groups_have_like_rates_and_sizes_and_differ_by_seed():
    frame = pd.read_csv(ROOT / "examples" / "visits.csv")

    def scored(seed):
        split = {"by": "group", "column": "patient", "test": 0, "seed": seed}
        splits = [split | {"fold": {"count": 4, "number": n}} for n in (1, 2, 3, 4)]
        return [prepared(frame, targets=["fell"], split=each).test for each in splits]

    first, second = scored(0), scored(1)
    assert np.ptp([each.values.mean() for each in first]) < 0.03  # at random, about 0.13
    assert np.ptp(list(map(len, first))) < 0.1 * len(first[0])
    assert {frozenset(each.ids) for each in first} != {frozenset(each.ids) for each in second}


@pytest.mark.parametrize("gap", [0, 2])
def test_a_forward_fold_is_scored_on_later_rows_than_it_trained_and_stopped_on(gap):
    frame, split = visits(), {"by": "time", "column": "day", "gap": gap}
    *_, test = parts(frame, **split)
    found = folds(frame, **split)
    for train, val, scored in found:
        assert train.day.max() + gap < val.day.min() and val.day.max() + gap < scored.day.min()
    assert found[-1][2].day.max() + gap < test.day.min()
    assert pd.concat([scored for *_, scored in found]).index.is_unique
    for train, val, _ in folds(frame, member=True, **split):
        assert set(found[-1][2].index) <= set(train.index) and len(val) and not set(train.day) & set(val.day)


@pytest.mark.parametrize(
    "split",
    [
        {"column": "day", "val_start": 60, "test_start": 80, "gap": 7},
        {"column": "date", "val_start": "2024-03-01", "test_start": "2024-03-21T00:00", "gap": "1w"},
        {"column": "date", "val_start": "2024-03-01T01:00+01:00", "test_start": "20240321", "gap": "168 Hours"},
        {"column": "date", "val_start": "2024-03-01", "test_start": "2024-03-21", "gap": 7},
    ],
)
def test_cut_dates_and_a_gap(split):
    found = parts(visits(2000), by="time", **split)
    assert [(part.day.min(), part.day.max()) for part in found] == [(0, 52), (60, 72), (80, 99)]


def test_they_may_be_dates_in_python_and_a_refit_closes_the_inner_gap():
    frame = visits(1000)
    split = {"by": "time", "column": "date", "test_start": date(2024, 3, 21), "gap": timedelta(days=7)}
    model = quick_fit(frame, ["y"], model="ridge", split=split, refit=True)
    assert model.metrics["test"]["y"]["rows"] == (frame.day >= 80).sum()
    assert model.schema.targets[0].mean == pytest.approx(frame.y[frame.day < 73].mean())


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"column": "date", "test_start": "03/04/2024"}, "is not a date. Write it as 2024-06-01"),
        ({"column": "date", "test_start": "2031-01-01"}, "run from 2024-01-01 to 2024-04-08"),
        ({"column": "date", "test_start": "2024-02-01", "val_start": "2024-03-01"}, "to 2024-01-31"),
        ({"column": "date", "gap": "3m"}, "not a length of time"),
        ({"column": "date", "gap": "5ms"}, "not a length of time"),
        ({"column": "date", "gap": "200d"}, "leaves no rows to train on"),
        ({"column": "day", "gap": "7d"}, "holds numbers"),
        ({"column": "day", "gap": -1}, "negative"),
        ({"column": "day", "test": 0.2, "test_start": 80}, "Keep one"),
        ({"by": "group", "column": "patient", "gap": 1}, "needs a time split"),
    ],
)
def test_refused(split, message):
    with pytest.raises(PolytaskError, match=message):
        parts(visits(), **{"by": "time", **split})
