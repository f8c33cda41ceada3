"""Wide tables are read in a few queries, and as narrow ones are."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import prepared, quick_fit

from polytask import DataWarning, PolytaskError
from polytask.tables.io import database, numbers, table


def wide(columns, rows=60):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns)).round(4)).add_prefix("x")
    odd = {"empty": np.nan, "id": range(rows), "flag": frame.x1.gt(0).astype(int), "gaps": frame.x2.where(frame.x2 > 0)}
    return frame.assign(y=frame.x0, **odd)


def test_roles_and_scales_do_not_depend_on_the_width(monkeypatch):
    narrow = prepared(wide(5), targets=["y"])
    monkeypatch.setattr(numbers, "WIDE", 0)
    stacked = prepared(wide(5), targets=["y"])
    assert stacked.transform == narrow.transform and stacked.left_out == narrow.left_out


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", "."), (";", ",")])
def test_plain_numerals_are_read_as_other_text_is(monkeypatch, separator, decimal):
    spellings = {
        "thousands": ["1.200", "350", "2.500"],
        "padded": ["007", "012", "345"],
        "dirty": [*map(str, range(29)), "oops"],
        "marked": ["0.25", "NA", "3", "nan", "-", "-1.5"],
        "fixed": ["1.10", "2.50", "3.25"],
        "thousandths": ["1.200", "0.125", "2.500"],
        "alike": ["1.10", "1.1", "2.5"],
        "version_code": ["1.10", "1.1", "2.5"],
        "lone": ["0.5", *[""] * 59],
        "exponents": ["1e-05", "2e+3", "-3", "1.5e-10"],
        "days": ["20240131", "20240201", "20231130"],
        "dotted": ["13.01.2024", "02.11.2023", "30.06.2022"],
    }
    for name in ("marked", "fixed", "thousandths", "alike", "version_code", "lone", "exponents"):
        spellings[name] = [cell.replace(".", decimal) for cell in spellings[name]]
    frame = wide(5).assign(**{name: np.resize(cells, 60) for name, cells in spellings.items()})
    frame.to_csv("table.csv", index=False, sep=separator, decimal=decimal)

    def read():
        with pytest.warns(DataWarning) as caught:
            return prepared("table.csv", targets=["y"], dates=["days"]), [str(each.message) for each in caught]

    quick, said = read()
    monkeypatch.setattr(table, "plain_numerals", lambda *_: {})
    thorough, expected = read()
    assert (quick.transform, quick.left_out, said) == (thorough.transform, thorough.left_out, expected)
    for name in ("numeric", "categorical"):
        inputs = (getattr(each.train.rows.inputs, name) for each in (quick, thorough))
        torch.testing.assert_close(*inputs, equal_nan=True, rtol=0, atol=0)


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
