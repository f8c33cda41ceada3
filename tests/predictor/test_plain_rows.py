"""Rows that skip the database get what the database would give them."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.predictor import ranking
from polytask.predictor.predicting import plain_reader
from polytask.tables import plain_files, plain_rows, scoring

NAN = float("nan")
CELLS = {
    "city": ["Oslo", " OSLO ", "Lima", "", None, NAN, "\tOslo", "NA", "unknown", 7, 7.0, True, "são paulo"],
    "code": [7, "7", "007", 7.0, "7.0", 12, None, 2**60, 1e-5, np.int64(12)],
    "signup": [
        *("2023-05-01", "2023-05-01 13:45", "2023-05-01T23:45:10.5+02:00", "2023-05-01T10:00:00Z", "2023-02-30"),
        *("31/01/2024", None, NAN, date(2023, 3, 4), datetime(2023, 3, 4, 5, 6), 45000, "", "2023-05-01 24:00"),
    ],
    "income": [900.5, 1200, -999, -999.0, None, NAN, "1,200.5", "n/a", 1e30, float("inf"), True, np.float64(3)],
    "member": ["yes", "No", True, False, 1, 0.0, None, 2, "maybe", "Y"],
    "tags": ["a|b", ["a", "b"], ["b", "B", " c "], [], None, "['c', 'd']", ["z"], ["a", None], ["unknown"]],
}


@pytest.fixture(scope="module")
def model():
    rows = shop(300).drop(columns=["id", "visits", "bought", "tier"]).assign(code=["7", "007", "12"] * 100)
    return quick_fit(rows, ["clicked", "spend"], categorical="code", missing=["-999", "unknown"])


def outcome(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return work().to_dict("list"), sorted(str(each.message) for each in caught)
        except PolytaskError as error:
            return str(error)


def through_the_database(work, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(plain_rows, "MOST_CELLS", 0)
        return outcome(work)


@pytest.mark.parametrize("column", CELLS)
def test_every_cell_gives_the_same_predictions_warnings_and_errors(model, column, monkeypatch):
    usual = {name: cells[0] for name, cells in CELLS.items()}
    for cell in CELLS[column]:
        rows = [usual | {column: cell}]
        if plain_reader(model).inputs(rows, takes_unseen=False) is not None:
            work = partial(model.predict, rows)
            assert outcome(work) == through_the_database(work, monkeypatch), cell


@pytest.mark.parametrize("form", [lambda rows: rows, *(lambda rows, o=o: rows.to_dict(o) for o in ("records", "list"))])
def test_plain_rows_open_no_database(model, form, monkeypatch):
    rows = form(shop(9, 1).assign(code=7, city="Lima"))
    expected = through_the_database(lambda: model.predict(rows, coverage=0.8), monkeypatch)
    monkeypatch.delattr(scoring, "database")
    assert outcome(lambda: model.predict(rows, coverage=0.8)) == expected
    assert outcome(lambda: pickle.loads(pickle.dumps(model)).predict(rows, coverage=0.8)) == expected


def test_a_ranker_joins_and_ranks_as_through_the_database(monkeypatch):
    model = polytask.load(ROOT / "tests/stored/2-ranker")
    context = {"user": "u7", "time": "2024-03-15 20:00", "clicked": ["v3", "v41"], "age": 70}
    candidates = {"item": ["v1", "V2", "new", "v1", None]}
    works = [lambda: model.rank(context, candidates), lambda: model.predict(context | {"item": "new"})]
    expected = [through_the_database(work, monkeypatch) for work in works]
    monkeypatch.delattr(scoring, "Reader")
    monkeypatch.delattr(ranking, "Reader")
    for work, (frame, messages) in zip(works, expected, strict=True):
        found = outcome(work)
        pd.testing.assert_frame_equal(pd.DataFrame(found[0]), pd.DataFrame(frame), check_exact=True)
        assert found[1] == messages


def test_threads_that_share_a_model_get_their_own_rows(model):
    rows = shop(40, 1).assign(code=7).to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        each = pd.concat(pool.map(model.predict, rows), ignore_index=True)
    pd.testing.assert_frame_equal(each, model.predict(rows), rtol=1e-4)


HEADER, FIRST, SECOND = "name,x,z", "a,1.5,2", "b,-3e2,"
FILES = {
    "plain": [HEADER, FIRST, SECOND],
    "a title": ["Report,,", HEADER, FIRST],
    "units": [HEADER, ",kg,m", FIRST],
    "empty lines": [HEADER, "", FIRST, "", SECOND],
    "empty rows": [HEADER, FIRST, ",,", SECOND, ",,"],
    "totals": [HEADER, FIRST, FIRST, "Total,3,4"],
    "the header again": [HEADER, FIRST, HEADER, SECOND],
    "a comment": [HEADER, FIRST, "# b,1,2"],
    "a short row": [HEADER, FIRST, "b,1"],
    "a long row": [HEADER, FIRST, "b,1,2,3"],
    "a byte order mark": [f"\ufeff{HEADER}", FIRST],
    "semicolons": ["name;x;z", "a;1,5;2"],
    "capitals": ["Name,X,Z", FIRST],
    "a name twice": ["name,x,z,x", "a,1,2,3"],
    "no rows": [HEADER],
    **{
        cell: [HEADER, FIRST, f"b,{cell},1"]
        for cell in ("inf", "nan", "NA", " 7 ", '"1,200"', "0x10", "1_0", "<2", "+.5")
    },
    **{f"name {cell}": [HEADER, FIRST, f"{cell},1,1"] for cell in (" b ", "NA", "B", "new", "")},
}


@pytest.fixture(scope="module")
def of_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["x", "z", "y"])
    return quick_fit(frame.assign(name=["a", "b"] * 100), "y")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("case", FILES)
def test_a_small_file_is_read_as_through_the_database(of_numbers, case, ending, monkeypatch):
    Path("rows.csv").write_bytes((ending.join(FILES[case]) + ending).encode())
    work = partial(of_numbers.predict, "rows.csv")
    found = outcome(work)
    if case == "plain":
        assert plain_reader(of_numbers).inputs("rows.csv", takes_unseen=False).rows == 2
    monkeypatch.setattr(plain_files, "MOST_BYTES", 0)
    assert found == outcome(work)
