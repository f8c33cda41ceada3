"""What goes into `predict` comes out: every row, kept columns as they were, and classes in the label's type."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import quick_fit, shop, with_label, written

import polytask
from polytask import PolytaskError
from polytask.tables import transform


@pytest.fixture(scope="module")
def model():
    frame = with_label(a=[1.5, 2.5, 9.5], b=[3, 4, 8, 1])
    return quick_fit(frame.assign(y=frame.a + frame.b), "y", model="ridge")


@pytest.fixture(scope="module")
def shop_model(shop_run):
    return polytask.load(shop_run)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("reading", [{}, {"csv": {"null_padding": True}}], ids=["plain", "padded"])
def test_a_row_with_separators_is_a_row_and_a_blank_line_is_not(model, separator, reading):
    text = "a,b\n,\nNA,n/a\n1.5,3\n\n,\n   \n2.5,4\n9.5,8\n2.5,1\n,\n\n".replace(",", separator)
    rows = pd.DataFrame({"a": [None, None, 1.5, None, 2.5, 9.5, 2.5, None], "b": [None, None, 3, None, 4, 8, 1, None]})
    pd.testing.assert_frame_equal(model.predict(written(text), **reading), model.predict(rows))


def test_a_lone_column_and_a_sheet_keep_their_empty_cells(model):
    rows = pd.DataFrame({"a": [1.5, None, 2.5], "b": [3, None, 4]})
    rows.to_excel("t.xlsx", index=False)
    found = model.predict("t.xlsx", keep="a")
    assert found.y.tolist() == model.predict(rows).y.tolist() and found.a.dropna().tolist() == ["1.5", "2.5"]
    lone = quick_fit(with_label(a=[1.5, 2.5]), "y", model="ridge")
    pd.testing.assert_frame_equal(lone.predict(written('a\n1.5\n\n""\n2.5\n\n')), lone.predict(rows))


def test_stored_row_numbers_count_empty_rows_as_predict_does():
    header, *lines = with_label(a=[1.5, 2.5, 9.5, 4.5, 7.5]).to_csv(index=False).splitlines(keepends=True)
    written(header + "".join(line + ",\n" * (at % 9 == 0) for at, line in enumerate(lines)))
    model = quick_fit("t.csv", "y", model="ridge", run_dir="run")
    stored = pd.read_parquet("run/predictions/test.parquet")
    assert model.predict("t.csv", keep="a").y[stored._row].tolist() == pytest.approx(stored.y.tolist())


def test_no_rows_give_no_rows(cli, shop_run, shop_model):
    columns, none = ["id", *shop_model.predict(shop(1))], shop(1)[:0]
    for empty in (
        none,
        pl.from_pandas(none),
        pa.table(none),
        [],
        {},
        pd.DataFrame(),
        written(none.to_csv(index=False)),
    ):
        found = shop_model.predict(empty, keep="id")
        assert (found.shape == (0, len(columns)) and getattr(found, "column_names", None)) or list(
            found.columns
        ) == columns
    assert cli("predict", shop_run, "t.csv", "-o", "out.csv", "--keep", "id")[0] == 0
    assert list(pd.read_csv("out.csv")) == columns


KEPT = {
    "id": pd.array([2**60 + 1, None, 2**60 + 3], "Int64"),
    "items": [[1, 2], [], None],
    "text": [" padded ", "", "NA"],
    "size": pd.Categorical(["s", "l", "s"], ["s", "m", "l"], ordered=True),
    "when": pd.to_datetime(["2024-01-31 01:02:03.000000004"] * 3).tz_localize("Asia/Tokyo"),
    "wait": pd.to_timedelta([1, 2, 3], "D"),
    "price": [Decimal("1.10"), Decimal("2.00"), None],
}
ROWS = pd.DataFrame({"a": [1.5, 2.5, 9.5], "b": [3, 4, 8], **KEPT})


def test_kept_columns_of_a_frame_are_untouched(model):
    rows = ROWS.assign(anything=[1, "x", {"k": 2}], bins=pd.cut(ROWS.a, 2)).set_axis([7, 7, 3])
    names = list(rows)
    pd.testing.assert_frame_equal(model.predict(rows, keep=names)[names], rows)
    table = pa.table(ROWS)
    assert model.predict(table, keep=list(KEPT)).select(list(KEPT)).equals(table.select(list(KEPT)))
    frame = pl.from_arrow(table)
    assert model.predict(frame, keep=list(KEPT))[list(KEPT)].equals(frame[list(KEPT)])


def test_kept_columns_of_rows_and_files_are_untouched(model, cli):
    ROWS.to_parquet("t.parquet")
    records = [{"a": 1, "b": 2, "id": each, "items": [1, 2]} for each in (2**60 + 1, None, 2**60 + 3)]
    written("".join(json.dumps(each) + "\n" for each in records), "t.jsonl")
    for source in ("t.parquet", "t.jsonl", records, {key: [each[key] for each in records] for key in records[0]}):
        found = model.predict(source, keep=["id", "items"])
        assert found.id.equals(ROWS.id) and list(found["items"][0]) == [1, 2]
    model.save("saved")
    for name in ("out.parquet", "out.csv", "out.jsonl"):
        assert cli("predict", "saved", "t.parquet", "-o", name, "--keep", ",".join(KEPT))[0] == 0
    assert pq.read_table("out.parquet", columns=list(KEPT)).equals(pq.read_table("t.parquet", columns=list(KEPT)))
    assert Path("out.csv").read_text().splitlines()[1].startswith(f'{2**60 + 1},"[1, 2]"," padded ","s",')
    written('a,b,"x,y"\n1,2, 007 \n')
    assert cli("predict", "saved", "t.csv", "-o", "out.jsonl", "--keep", "x,y")[0] == 0
    assert json.loads(Path("out.jsonl").read_text())["x,y"] == " 007 "


def test_kept_columns_stay_with_their_rows_across_chunks_and_files(model, monkeypatch):
    monkeypatch.setattr(transform, "CHUNK_CELLS", 1)
    rows = pd.DataFrame({"a": np.arange(5000) / 500, "b": 1, "id": np.arange(5000)})
    rows[:3000].to_parquet("1.parquet", row_group_size=700)
    rows[3000:].to_csv("2.csv", index=False)
    found = model.predict(["1.parquet", "2.csv"], keep="id")
    assert found.id.astype(int).equals(rows.id) and np.allclose(found.y, model.predict(rows).y)


LABELS = {
    "integers": [0, 1, 2],
    "floats": [0.0, 1.0, 2.0],
    "text of digits": ["0", "1", "2"],
    "padded codes": ["01", "02", "03"],
    "categories": pd.Categorical([10, 20, 30]),
    "dates": pd.Categorical(pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01"])),
    "flags": [False, True, True],
    "bits": [0, 1, 1],
    "signs": [-1.5, 1.5, 1.5],
    "words": ["no", "yes", "yes"],
}


@pytest.mark.parametrize("as_csv", [False, True], ids=["frame", "csv"])
def test_classes_and_decisions_come_back_in_the_labels_type(as_csv):
    kinds = np.arange(120) % 3
    frame = pd.DataFrame({name: pd.Series(cells)[kinds].reset_index(drop=True) for name, cells in LABELS.items()})
    frame = frame.assign(x=np.array(list("abc"))[kinds])
    if as_csv:
        frame.to_csv("t.csv", index=False)
        frame = pd.read_csv("t.csv", dtype={"padded codes": str})
    tasks = [{"name": name, "kind": "multiclass"} if name == "categories" else name for name in LABELS]
    quick_fit("t.csv" if as_csv else frame, tasks=tasks, model="ridge", tune_thresholds=True, run_dir="run")
    model = polytask.load("run")
    predicted = model.predict(frame)
    for name in LABELS:
        found = predicted.get(f"{name}.decision", predicted[name]).tolist()
        assert found == frame[name].tolist(), name
        assert as_csv or type(found[0]) is type(frame[name].tolist()[0]), name
    assert all(task["accuracy"] == 1 for task in model.evaluate(frame)["tasks"].values())


def test_a_dict_is_one_row_when_its_lists_belong_to_list_columns(shop_model):
    row = shop(1).to_dict("records")[0]
    for one in (row, row | {"tags": list("abc") * 20}, row | {"TAGS": np.array(["a"]), "tags": []}):
        pd.testing.assert_frame_equal(shop_model.predict(one), shop_model.predict([one]))
    columns = shop(3).assign(tags=[["a"], ["b", "c"], []])
    pd.testing.assert_frame_equal(shop_model.predict(columns.to_dict("list")), shop_model.predict(columns))
    assert len(shop_model.predict(row | {"visits": [1, 2, 3]})) == 3
    with pytest.raises(PolytaskError, match="equally long columns"):
        shop_model.predict(row | {"visits": [1, 2, 3], "income": [1, 2]})


def test_a_tilde_is_the_home_folder(model, cli, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    model.save("~/m")
    assert cli("predict", "~/m", written("a,b\n1,2\n"), "--output=~/out.csv")[0] == 0
    assert sorted(path.name for path in Path("home").iterdir()) == ["m", "out.csv"] and not Path("~").exists()
