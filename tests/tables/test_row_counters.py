"""Whole numbers that all differ: a row counter is left out, and a rank or a year is an input."""

import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit

ROWS = 120
IN_ORDER, SHUFFLED = np.arange(1, ROWS + 1), np.random.default_rng(0).permutation(ROWS) + 1


def sorted_by_label(**columns):
    return pd.DataFrame({"x": np.random.default_rng(1).normal(size=ROWS), "y": IN_ORDER > ROWS / 2, **columns})


def test_a_counter_is_left_out():
    counters = {
        "anything": IN_ORDER,
        "falling": IN_ORDER[::-1],
        "in_two_parts": np.roll(IN_ORDER, 50),
        "row": SHUFFLED,
        "PatientNo": SHUFFLED,
        "index_0": SHUFFLED,
    }
    assert list(prepared(sorted_by_label(**counters), targets="y").transform.columns) == ["x"]


def test_numbers_that_mean_something_are_inputs():
    columns = {"popularity": SHUFFLED, "sales_rank": IN_ORDER, "Year": 1900 + IN_ORDER, "tick": IN_ORDER}
    data = prepared(sorted_by_label(**columns), targets="y", split={"by": "time", "column": "tick"})
    assert set(data.transform.columns) == {"x", *columns}


@pytest.mark.parametrize(("repeats", "inputs"), [(1, {"x", "rank"}), (3, {"x", "rank", "demand"})])
def test_a_side_table_keeps_its_rank_and_not_its_counter(repeats, inputs):
    goods = pd.DataFrame({"good": [f"g{at}" for at in IN_ORDER], "row": IN_ORDER, "rank": SHUFFLED, "demand": IN_ORDER})
    log = pd.concat([sorted_by_label(good=goods.good)] * repeats).sample(frac=1, random_state=0)
    model = quick_fit(log, "y", join=[{"path": goods, "key": "good"}], drop="good", model="ridge")
    assert set(model.transform.columns) == inputs
