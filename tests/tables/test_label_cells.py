"""A label keeps its meaning when it is a sign, or when a file has none of it."""

import numpy as np
import pandas as pd
import pytest
from support import prepared, with_label

from polytask import PolytaskError

AMOUNTS = np.random.default_rng(0).normal(size=120).round(3)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["+", "+", "+", "-"], ("-", "+")),
        (["+", "–", "?", "NA"], ("–", "+")),
        (["+", "0", "-"], ("0", "+", "-")),
        (["++", "+", "-", "--"], ("+", "++", "-", "--")),
        (["A+", "B", "C", "-"], ("A+", "B", "C")),
    ],
)
def test_a_dash_beside_a_plus_is_a_class(cells, classes):
    with_label(result=cells).to_csv("t.csv", index=False)
    data = prepared("t.csv", targets="result", split={"val": 0, "test": 0})
    assert data.schema.targets[0].classes == classes
    assert data.train.rows.observed.sum() == 120 // len(cells) * sum(cell in classes for cell in cells)


def test_a_marker_that_may_be_the_second_class_is_named():
    with pytest.raises(PolytaskError, match=r"'-' is read as missing; data.verbatim=\[done\]"):
        prepared(with_label(done=["yes", "-"]), targets="done")


@pytest.mark.parametrize("gap", [None, "NA"])
@pytest.mark.parametrize("file", ["held.csv", "held.jsonl", "held.parquet"])
def test_a_label_that_is_empty_in_a_held_out_file_stays_a_number(file, gap):
    frame = with_label(x=[1.5, 2, 7]).assign(amount=AMOUNTS)
    held = frame.assign(amount=pd.Series([gap] * 120, dtype="string"))
    (
        held.to_csv("held.csv", index=False),
        held.to_parquet("held.parquet"),
        held.to_json("held.jsonl", orient="records", lines=True),
    )
    tasks = [{"name": "twice", "label": "2 * amount"}, {"name": "high", "label": "amount > 0", "where": "amount < 2"}]
    data = prepared(frame, targets=["y", "amount"], tasks=tasks, test_path=file)
    assert [task.kind for task in data.schema.targets[1:]] == ["regression", "regression", "binary"]
    assert not data.test.rows.observed[:, 1:].any()


def test_a_held_out_file_may_say_yes_for_1_but_no_other_word():
    frame = with_label(bought=[0, 1]).assign(amount=AMOUNTS)
    frame.assign(bought=frame.bought.map({0: "no", 1: "yes"}), amount=["lots", 1] * 60).to_csv("held.csv", index=False)
    assert (
        prepared(frame, targets="bought", drop="amount", test_path="held.csv").test.values[:, 0].tolist() == [0, 1] * 60
    )
    with pytest.raises(PolytaskError, match="held.csv: column 'amount' has 'lots' in data row 1"):
        prepared(frame, targets="amount", test_path="held.csv")
