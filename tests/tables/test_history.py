"""`polytask.history`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import polytask
from polytask import PolytaskError
from polytask.tables import history

KEYS = {"of": "item", "by": "user", "time": "at", "name": "seen"}


def shuffled_log(rows=300):
    """With many equal times, and some rows without a user or an item."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({name: rng.integers(0, most, rows) for name, most in {"user": 8, "item": 9, "click": 2}.items()})
    log["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 40, rows), "h")
    return log.assign(user=log.user.where(rng.random(rows) > 0.05), item=log["item"].where(rng.random(rows) > 0.05))


def by_definition(log, length, counts=True):
    events = log[log["item"].notna() & counts].sort_values("at", kind="stable")
    return [
        events["item"][(events.user == row.user) & (events["at"] < row.at)].tolist()[-length:]
        for row in log.itertuples()
    ]


@pytest.mark.parametrize("where", [None, "click", "click = 1 AND item IS NOT NULL"])
def test_a_history_has_the_newest_of_the_strictly_earlier_events(where, monkeypatch):
    monkeypatch.setattr(history, "CHUNK_ITEMS", 1000)
    log = shuffled_log().set_axis(range(300, 0, -1))
    found = polytask.history(log, **KEYS, length=5, where=where)
    pd.testing.assert_frame_equal(found.drop(columns="seen"), log)
    assert [each.tolist() for each in found.seen] == by_definition(log, 5, log.click == 1 if where else True)


def test_each_kind_of_table_gives_the_same_histories(cli):
    log = shuffled_log().convert_dtypes()
    expected = by_definition(shuffled_log(), 50)
    assert polytask.history(pl.from_pandas(log), **KEYS)["seen"].to_list() == expected
    assert polytask.history(pa.table(log), **KEYS)["seen"].to_pylist() == expected
    log.to_csv("log.csv", index=False, sep=";", date_format="%d.%m.%Y %H:%M")
    assert [list(map(int, each)) for each in polytask.history("log.csv", **KEYS).seen] == expected
    words = [word for key, name in KEYS.items() for word in (f"--{key}", name)]
    assert cli("history", "log.csv", *words, "-o", "out.csv")[:2] == (0, "Wrote 300 rows to out.csv\n")
    assert [list(map(int, json.loads(each))) for each in pd.read_csv("out.csv").seen] == expected
    before = Path("log.csv").read_bytes()
    assert cli("history", "log.csv", *words, "-o", "log.csv")[0] == 2 and Path("log.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "Click"}, "has a column 'Click' already"),
        ({"by": "usr"}, "Did you mean 'user'"),
        ({"time": "item"}, "has no time in"),
        ({"length": 0}, "length=0 is not valid"),
        ({"where": "clack = 1"}, "no column 'clack'"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(PolytaskError, match=message):
        polytask.history(shuffled_log(), **KEYS | changes)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_a_polars_frame_whose_items_are_text(kind):
    log = pl.DataFrame({"user": [1, 1, 1], "item": pl.Series(["a", "b", "c"], dtype=kind), "at": [1, 2, 3]})
    assert polytask.history(log, **KEYS)["seen"].to_list() == [[], ["a"], ["a", "b"]]


STAMPS = 1_800_000_000_000_000_000 + np.array([2, 0, 1, 1])


@pytest.mark.parametrize(
    "times",
    [
        STAMPS,
        STAMPS.astype(np.uint64) * np.uint64(10),
        STAMPS.astype(str),
        [f"1800000000.00000000{stamp % 10}" for stamp in STAMPS],
        pd.to_datetime(STAMPS),
        pd.to_datetime(STAMPS, utc=True),
        np.datetime_as_string(STAMPS.astype("datetime64[ns]")),
    ],
    ids=["integer", "unsigned", "digits", "decimal", "date", "zoned", "iso"],
)
@pytest.mark.parametrize("in_file", [False, True])
def test_times_and_ids_keep_all_their_digits(times, in_file):
    log = pd.DataFrame({"user": 2**60 + np.array([0, 0, 0, 0]), "item": 2**60 + np.arange(4), "at": times})
    log = pd.concat([log, log.assign(user=2**60 + 1)[:1]])
    log.to_csv("log.csv", index=False)
    seen = polytask.history("log.csv" if in_file else log, of="item", by="user", time="at", name="seen").seen
    assert [[int(item) - 2**60 for item in items] for items in seen] == [[1, 2, 3], [], [1], [1], []]
