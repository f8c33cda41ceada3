"""Wide tables are read in a few queries, and as narrow ones are."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import prepared, quick_fit

from polytask import DataWarning, PolytaskError
from polytask.tables.io import database, table


def wide(columns, rows=60):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(4)).add_prefix("x")
    odd = {"empty": np.nan, "id": range(rows), "flag": frame.x1.gt(0).astype(int), "gaps": frame.x2.where(frame.x2 > 0)}
    return frame.assign(y=frame.x0, **odd)


def test_roles_and_scales_do_not_depend_on_the_width(monkeypatch):
    narrow = prepared(wide(5), targets=["y"])
    monkeypatch.setattr(table, "WIDE", 0)
    stacked = prepared(wide(5), targets=["y"])
    assert stacked.transform == narrow.transform and stacked.left_out == narrow.left_out


@pytest.mark.filterwarnings("ignore::polytask.DataWarning")
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", "."), (";", ",")])
def test_a_wide_file_is_read_as_a_narrow_one(monkeypatch, separator, decimal):
    spellings = {
        "thousands": ["1.200", "350", "2.500"],
        "padded": ["007", "012", "345"],
        "dirty": [*map(str, range(29)), "oops"],
        "exponents": ["1e-05", "2e+3", "-3"],
        "days": ["20240131", "20240201", "20231130"],
        "dotted": ["13.01.2024", "02.11.2023", "30.06.2022"],
    }
    frame = wide(5).assign(**{name: np.resize(cells, 60) for name, cells in spellings.items()})
    frame.to_csv("table.csv", index=False, sep=separator, decimal=decimal)
    narrow = prepared("table.csv", targets=["y"], dates=["days"])
    monkeypatch.setattr(table, "WIDE", 0)
    stacked = prepared("table.csv", targets=["y"], dates=["days"])
    assert stacked.transform == narrow.transform and stacked.left_out == narrow.left_out
    for name in ("numeric", "categorical"):
        found, expected = (getattr(each.train.rows.inputs, name) for each in (stacked, narrow))
        torch.testing.assert_close(found, expected, equal_nan=True, rtol=0, atol=0)


def test_the_queries_to_predict_on_a_file_do_not_grow_with_its_numbers(monkeypatch):
    execute, counts = database.Database.execute, []

    def counted(*arguments):
        counts[-1] += 1
        return execute(*arguments)

    for columns in (5, 50):
        model = quick_fit(frame := wide(columns), "y", model="ridge")
        frame.to_csv("wide.csv", index=False)
        with monkeypatch.context() as patch:
            patch.setattr(database.Database, "execute", counted)
            counts.append(0)
            found = model.predict("wide.csv")
        pd.testing.assert_frame_equal(found, model.predict(frame))
    assert counts[0] == counts[1]


def test_a_column_that_is_not_plain_is_still_checked():
    model = quick_fit(frame := wide(5), "y", model="ridge")
    frame.assign(x0=["oops", *frame.x0[1:]]).to_csv("dirty.csv", index=False)
    with pytest.warns(DataWarning, match="'oops' in data row 1"):
        model.predict("dirty.csv")
    frame.assign(x0="1e999").to_csv("infinite.csv", index=False)
    with pytest.raises(PolytaskError, match="infinite"):
        model.predict("infinite.csv")
