"""A typed source is believed, and a frame is read as its own CSV and Parquet files are."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from support import encoded_like, exported_inputs, prepared, with_label

ROWS = 120
N = np.arange(ROWS)
FEW, REAL = N % 3, np.random.default_rng(1).normal(size=ROWS).round(2)
SECONDS = (N * 7919) % 200_000 - 5000
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(N % 50, "D")
WORDS = np.array(["red", "green, light", "New York"])[FEW]
LISTS = [list(WORDS[: 1 + n % 3]) for n in N.tolist()]
LISTS = [list(map(str, each)) for each in LISTS]

PANDAS = {
    "cut": (pd.cut(REAL, 3), "categorical"),
    "cut, closed on the left": (pd.cut(N, [0, 40, 80, 120], right=False), "categorical"),
    "intervals": (pd.arrays.IntervalArray.from_arrays(FEW, FEW + 1), "categorical"),
    "categories of numbers": (pd.Categorical(10 + 10 * FEW), "categorical"),
    "categories of fractions": (pd.Categorical(FEW / 2, ordered=True), "categorical"),
    "categories of dates": (pd.Categorical(DAYS), "categorical"),
    "categories of durations": (pd.Categorical(pd.to_timedelta(FEW, "D")), "categorical"),
    "categories like lists": (pd.Categorical(np.array(["a|b", "a", "b"])[FEW]), "categorical"),
    "durations": (pd.to_timedelta(SECONDS + 0.25, "s"), "numeric"),
    "whole days": (pd.to_timedelta(N % 40, "D"), "numeric"),
    "times of day": ([dt.time(n % 24, n % 60, 7) for n in N], "numeric"),
    "months": (DAYS.to_period("M"), "categorical"),
    "days": (DAYS.to_period("D"), "date"),
    "zoned": (DAYS.tz_localize("Asia/Tokyo"), "date"),
    "date objects": (DAYS.date, "date"),
    "nullable integers": (pd.array(N % 7, "Int64"), "numeric"),
    "nullable floats": (pd.array(REAL, "Float32"), "numeric"),
    "halves": ((N % 9 / 4).astype(np.float16), "numeric"),
    "nullable flags": (pd.array(FEW == 0, "boolean"), "boolean"),
    "strings": (pd.array(WORDS, "string"), "categorical"),
    "sparse": (pd.arrays.SparseArray(FEW * 2.5, fill_value=0), "numeric"),
    "decimals": ([Decimal(f"{x:.2f}") for x in REAL], "numeric"),
    "decimal flags": ([Decimal(f"{n % 2}.00") for n in N], "boolean"),
    "arrow backed": (pd.array(pd.to_timedelta(SECONDS, "s"), pd.ArrowDtype(pa.duration("ms"))), "numeric"),
    "complex": (FEW + 1j, "categorical"),
    "bytes": ([word.encode() for word in WORDS], "categorical"),
    "uuids": ([uuid.UUID(int=int(n) << 100) for n in FEW], "categorical"),
    "lists": (LISTS, "list"),
    "tuples": (list(map(tuple, LISTS)), "list"),
    "arrays of text": (list(map(np.array, LISTS)), "list"),
    "arrays of ids": ([np.arange(1 + n % 4) * 50 for n in N], "list"),
}


@pytest.mark.parametrize("name", PANDAS)
def test_a_pandas_column_its_csv_and_the_exports_script_agree(name):
    cells, role = PANDAS[name]
    frame = with_label().assign(x=pd.Series(cells).where(N != 5))
    data = prepared(frame, targets="y")
    expected = encoded_like(data, frame)
    assert data.transform.columns == {"x": role} and len(np.unique(np.nan_to_num(expected), axis=0)) > 1
    frame.to_csv("t.csv", index=False)
    np.testing.assert_allclose(encoded_like(data, "t.csv"), expected, atol=1e-5)
    np.testing.assert_allclose(exported_inputs(data, frame.astype(object).to_dict("records")), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["categories of numbers", "durations", "times of day", "months", "intervals", "zoned"])
def test_a_parquet_file_trains_as_its_frame(name):
    frame = with_label().assign(x=PANDAS[name][0])
    frame.to_parquet("t.parquet")
    assert prepared("t.parquet", targets="y").fingerprint == prepared(frame, targets="y").fingerprint


@pytest.mark.parametrize("name", ["durations", "whole days", "times of day"])
def test_a_csv_of_durations_trains_as_its_frame(name):
    frame = with_label().assign(x=PANDAS[name][0])
    frame.to_csv("t.csv", index=False)
    assert prepared("t.csv", targets="y").fingerprint == prepared(frame, targets="y").fingerprint


def test_a_duration_is_a_number_of_seconds_as_a_label_too():
    frame = with_label().assign(wait=pd.to_timedelta(SECONDS, "s"))
    data = prepared(frame, targets="wait", split={"val": 0, "test": 0})
    assert data.schema.targets[0].kind == "regression" and data.train.values[:, 0].tolist() == SECONDS.tolist()


def test_a_categorical_label_is_classes_whatever_they_look_like():
    frame = with_label().assign(
        size=pd.Categorical(10 + 10 * FEW), area=pd.Categorical(np.array(["n/a", "x", "z"])[FEW])
    )
    classes = [task.classes for task in prepared(frame, targets=["size", "area"]).schema.targets]
    assert classes == [("10", "20", "30"), ("n/a", "x", "z")]


CLOCK = (SECONDS % 86_400).astype(np.int32)
# A column, and the same values in a plain type.
ARROW = {
    "dictionary of numbers": (pa.array(FEW).dictionary_encode(), pd.Categorical(FEW)),
    "dictionary of intervals": (pa.array(pd.cut(REAL, 3)), pd.cut(REAL, 3)),
    "string view": (pa.array(WORDS.tolist(), pa.string_view()), WORDS),
    "large string": (pa.array(WORDS.tolist(), pa.large_string()), WORDS),
    "binary": (pa.array(WORDS).cast(pa.binary()), WORDS),
    "run ends": (pa.compute.run_end_encode(pa.array(REAL)), REAL),
    "unsigned": (pa.array(N % 7, pa.uint64()), N % 7),
    "decimal256": (pa.array(REAL).cast(pa.decimal256(50, 2)), REAL),
    "date64": (pa.array(DAYS).cast(pa.date64()), DAYS),
    "time32": (pa.array(CLOCK).cast(pa.time32("s")), CLOCK * 1.0),
    "time64": (pa.array(CLOCK.astype(np.int64) * 10**9).cast(pa.time64("ns")), CLOCK * 1.0),
    "duration": (pa.array(SECONDS).cast(pa.duration("s")), SECONDS * 1.0),
    "interval": (pa.array([(0, int(n), 0) for n in FEW], pa.month_day_nano_interval()), FEW * 86_400.0),
    "large list": (pa.array(LISTS, pa.large_list(pa.string())), LISTS),
    "list view": (pa.array(LISTS, pa.list_view(pa.string())), LISTS),
    "fixed list": (pa.array([[n, n + 1] for n in FEW], pa.list_(pa.int64(), 2)), [[n, n + 1] for n in FEW]),
}
POLARS = {
    "categorical": (pl.Series(WORDS, dtype=pl.Categorical), pd.Categorical(WORDS)),
    "enum": (pl.Series((10 * FEW).astype(str), dtype=pl.Enum(["0", "10", "20"])), pd.Categorical(10 * FEW)),
    "polars duration": (pl.Series(SECONDS * 1000).cast(pl.Duration("ms")), SECONDS * 1.0),
    "polars time": (pl.Series(CLOCK.astype(np.int64) * 10**9).cast(pl.Time), CLOCK * 1.0),
    "int128": (pl.Series(N % 7).cast(pl.Int128), N % 7),
    "objects": (pl.Series(WORDS.tolist(), dtype=pl.Object), WORDS),
    "polars decimal": (pl.Series(REAL).cast(pl.Decimal(10, 2)), REAL),
    "polars list": (pl.Series(LISTS), LISTS),
    "list of categoricals": (pl.Series(LISTS).cast(pl.List(pl.Categorical)), LISTS),
}


@pytest.mark.parametrize("name", ARROW | POLARS)
def test_an_arrow_or_polars_column_is_read_as_its_values(name):
    cells, plain = (ARROW | POLARS)[name]
    y = with_label().y.to_numpy()
    frame = (pa.table if name in ARROW else pl.DataFrame)({"x": cells, "y": y})
    found, expected = prepared(frame, targets="y"), prepared(pd.DataFrame({"x": plain, "y": y}), targets="y")
    assert found.transform.columns == expected.transform.columns
    np.testing.assert_allclose(
        encoded_like(found, frame), encoded_like(expected, pd.DataFrame({"x": plain})), atol=1e-5
    )


def test_records_are_columns_maps_are_categories_and_nulls_are_left_out():
    records = pa.array([{"a": int(n)} for n in FEW])
    maps = pa.array([[("a", int(n))] for n in FEW], pa.map_(pa.string(), pa.int8()))
    table = pa.table({"record": records, "map": maps, "null": pa.nulls(ROWS), "y": REAL})
    data = prepared(table, targets="y")
    assert data.transform.columns == {"map": "categorical", "record.a": "numeric"} and data.left_out["null"] == "empty"


def test_arrows_own_csv_of_times_reads_alike():
    table = pa.table({"x": ARROW["time64"][0], "y": REAL})
    csv.write_csv(table, "t.csv")
    data = prepared(table, targets="y")
    np.testing.assert_allclose(encoded_like(data, "t.csv"), encoded_like(data, table))


VECTORS = np.random.default_rng(0).normal(size=(ROWS, 6))


@pytest.mark.parametrize(
    "source",
    ["arrays", "matrices", "tensor", "polars", "halves", "bits", "t.csv", "json.csv", "t.parquet", "t.jsonl"],
)
def test_vectors_are_recognised_in_any_source(source):
    frame = with_label(x=[1.5, 2.5]).assign(v=list(VECTORS))
    frame.to_csv("t.csv", index=False)
    frame.assign(v=VECTORS.tolist()).to_csv("json.csv", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True)
    pq.write_table(pa.table(frame), "t.parquet")
    expected = VECTORS > 0 if source == "bits" else VECTORS
    source = {
        "arrays": frame,
        "matrices": frame.assign(v=VECTORS.reshape(ROWS, 2, 3).tolist()),
        "tensor": pa.table(frame).set_column(2, "v", pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)),
        "polars": pl.DataFrame({"x": frame.x, "y": frame.y, "v": VECTORS}),
        "halves": frame.assign(v=list(VECTORS.astype(np.float16))),
        "bits": frame.assign(v=list(1 * (VECTORS > 0))),
    }.get(source, source)
    data = prepared(source, targets="y")
    assert data.transform.columns == {"v": "vector", "x": "numeric"}
    np.testing.assert_allclose(data.train.rows.inputs["vectors"], expected[data.train.ids], atol=2e-3)  # as float16 has


def test_fractions_that_are_categories_can_be_named_as_lists():
    assert prepared(with_label(v=[[0.5], [0.5, 1.5]]), targets="y", lists="v").schema.lists == ((3, 2),)
