"""Wide tables are read in a few queries, and as narrow ones are."""

import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit

from polytask import DataWarning, PolytaskError
from polytask.data.io import database, table


def wide(columns, rows=60):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(4)).add_prefix("x")
    odd = {"empty": np.nan, "id": range(rows), "flag": frame.x1.gt(0).astype(int), "gaps": frame.x2.where(frame.x2 > 0)}
    return frame.assign(y=frame.x0, **odd)


def test_roles_and_scales_do_not_depend_on_the_width(monkeypatch):
    narrow = prepared(wide(5), targets=["y"])
    monkeypatch.setattr(table, "WIDE", 0)
    stacked = prepared(wide(5), targets=["y"])
    assert stacked.transform == narrow.transform and stacked.left_out == narrow.left_out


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
