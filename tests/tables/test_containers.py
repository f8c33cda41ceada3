"""Real lists, vectors and the bytes of images reach their encoders as what they are."""

import numpy as np
import pandas as pd
import pytest
from support import encoded_like, prepared, with_label

from polytask.tables.cells import from_arrow, select_columns
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import database
from polytask.tables.io.raw import Loading
from polytask.tables.io.table import Table
from polytask.tables.spec import ReadOptions

PNG = b"\x89PNG\x00\xff"


@pytest.mark.parametrize("from_parquet", [False, True])
def test_lists_vectors_and_bytes_keep_their_types(from_parquet):
    frame = pd.DataFrame({"tags": [["a|b", None, "c"], None], "v": [[0.1, None], None], "photo": [PNG, None]})
    frame.to_parquet("t.parquet")
    with database() as db:
        table = Table(Loading(db, ReadOptions()), "t.parquet" if from_parquet else frame, Conventions())
        (cells,) = select_columns([table], {"tags": "list", "v": "vector", "photo": "image"})
        columns = db.arrow(f"SELECT {cells} FROM {table.relation}").columns
        tags, vectors, photos = (from_arrow(column, "text").values for column in columns)
        assert photos == [(str(table.folder), PNG), None]
    assert tags == [("a|b", "c"), None] and vectors[1] is None
    np.testing.assert_array_equal(vectors[0], [0.1, np.nan])


@pytest.mark.parametrize("files", [{"path": ["a.parquet", "b.csv"]}, {"path": "a.parquet", "test_path": "b.csv"}])
def test_real_lists_in_one_file_go_with_text_in_another(files):
    frame = with_label(tags=[["a", "b"], ["c"], ["a"]], v=[[0.5, 1.5], [2.5, 0.25]])
    frame.to_parquet("a.parquet")
    frame.assign(tags=frame.tags.map("|".join), y=frame.y + 0.5).to_csv("b.csv", index=False)
    data = prepared(None, targets="y", lists="tags", **files)
    assert sorted(data.transform.of("lists")[0].categories) == ["a", "b", "c"]
    np.testing.assert_array_equal(encoded_like(data, "a.parquet"), encoded_like(data, "b.csv"))


def test_a_model_keeps_a_side_tables_lists_as_lists():
    pd.DataFrame({"item": ["p", "q"], "tags": [["a", "b"], ["c"]], "v": [[0.5, 1.5], [2.5, 0.25]]}).to_parquet("s.pq")
    data = prepared(with_label(item=["p", "q"]), targets="y", join=[{"path": "s.pq", "key": "item"}])
    (kept,) = data.transform.joins
    assert kept.rows.to_pylist()[0] == {"item": "p", "tags": ["a", "b"], "v": [0.5, 1.5]}
    np.testing.assert_array_equal(encoded_like(data, [{"item": "q"}]), encoded_like(data, [kept.rows.to_pylist()[1]]))
