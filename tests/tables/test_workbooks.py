"""A sheet is read from its own rows, and takes those settings of `data.csv` that can apply to it."""

import pandas as pd
import pytest

from polytask import DataWarning, PolytaskError
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import database
from polytask.tables.io.raw import EVERY_COLUMN, Loading
from polytask.tables.io.table import Table
from polytask.tables.spec import ReadOptions


def read(rows, **csv):
    """Each column's cells as numbers or text, and as they are kept."""
    pd.DataFrame(rows).to_excel("t.xlsx", header=False, index=False)
    with database() as db:
        table = Table(Loading(db, ReadOptions(csv=csv), keep=EVERY_COLUMN), "t.xlsx", Conventions())
        readings = {name: table.read(name, table.cell_type(name)) for name in table.names}
        cells = {name: db.column(f"SELECT {sql} FROM {table.relation}").to_pylist() for name, sql in readings.items()}
        return cells, {name: table.original(name).read_all().column(0).to_pylist() for name in table.names}


def test_a_real_fraction_is_no_thousand_among_numbers_typed_with_a_comma():
    cells, kept = read([["x", "note"], [1.234, ' a, "b"\nc'], ["2,5", "1.5e0"], [3, None]])
    assert cells == {"x": [1.234, 2.5, 3], "note": ['a, "b"\nc', "1.5e0", None]}
    assert kept == {"x": ["1.234", "2,5", "3"], "note": [' a, "b"\nc', "1.5e0", None]}


def test_a_title_and_totals_are_skipped():
    with pytest.warns(DataWarning) as caught:
        cells, _ = read([["Sales", None], [None, None], ["city", "x"], ["a", 1], ["b", 2], ["c", 4], ["Total", 7]])
    assert cells == {"city": ["a", "b", "c"], "x": [1, 2, 4]} and len(caught) == 2


def test_names_nulls_comments_and_skipped_rows():
    rows = [["old", "names"], ["a", 1], ["# note", None], ["b", "none given"]]
    cells, _ = read(rows, skip=1, names=["city", "x"], comment="#", nullstr="none given")
    assert cells == {"city": ["a", "b"], "x": [1, None]}
    with pytest.raises(PolytaskError, match="has 2 columns, and data.csv.names has 3"):
        read(rows, names=["a", "b", "c"])
