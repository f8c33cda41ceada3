"""Labels, inputs and predictions meet by position, so no query may reorder rows, however many threads read them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv
from support import prepared, quick_fit

from polytask.tables.io.database import Database

ROWS = 260_000  # more than two of DuckDB's row groups


def rows_at(at):
    letters, answers = np.array(list("abcdefghijk")), np.array(["yes", "no", "no"])
    return pa.table({"x": at + 0.5, "y": at + 0.25, "letter": letters[at % 11], "flag": answers[at % 3], "bit": at % 2})


@pytest.fixture(scope="module")
def model():
    return quick_fit(rows_at(np.linspace(0, ROWS, 300).astype(int)), ["y"], model="ridge")


@pytest.fixture(params=["frame", "parquet", "csv"])
def source(request, monkeypatch):
    start = Database.__init__
    monkeypatch.setattr(Database, "__init__", lambda db, *rest: (start(db, *rest), db.execute("SET threads = 6"))[0])
    table = pa.Table.from_batches(rows_at(np.arange(ROWS)).to_batches(17_000))
    pq.write_table(table, "rows.parquet", row_group_size=17_000)
    csv.write_csv(table, "rows.csv")
    return table if request.param == "frame" else f"rows.{request.param}"


def test_rows_keep_their_order_through_training_and_prediction(source, model):
    early = {"name": "early", "label": "letter IN ('a', 'b', 'c', 'd', 'e', 'f')", "where": "flag"}
    data = prepared(source, tasks=["y", early])
    (x,) = data.transform.of("numeric")
    for split in (data.train, data.val, data.test):
        np.testing.assert_allclose(split.rows.inputs.numeric[:, 0] * x.scale + x.center, split.ids + 0.5, atol=0.1)
        np.testing.assert_array_equal(split.values[:, 0], split.ids + 0.25)
        np.testing.assert_array_equal(split.values[:, 1], np.where(split.ids % 3, np.nan, split.ids % 11 < 6))

    predicted = model.predict(source, keep="x")
    np.testing.assert_array_equal(np.asarray(predicted["x"]).astype(float), np.arange(ROWS) + 0.5)
    np.testing.assert_allclose(predicted["y"], np.arange(ROWS), atol=ROWS / 100)
