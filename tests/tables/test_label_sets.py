"""Labels that hold sets, and labels in long form."""

import json

import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit

from polytask import DataWarning

X = np.random.default_rng(0).normal(size=(200, 3))
SETS = [[name for name, value in zip(["Red", "big", "it's"], row, strict=True) if value > -0.3] for row in X]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
WHOLE = {"split": {"val": 0, "test": 0}}


@pytest.mark.parametrize(
    ("spell", "settings"),
    [
        (list, {}),
        (json.dumps, {}),
        (str, {}),
        (lambda items: " | ".join(reversed(items)) or "[]", {}),
        (lambda items: ";".join(items) or "[]", {"separator": ";"}),
    ],
)
def test_each_item_is_a_binary_task_however_the_sets_are_written(spell, settings):
    cells = [None, *map(spell, SETS[1:])]
    data = prepared(FRAME.assign(tags=cells), tasks=[{"name": "tags"} | settings], **WHOLE)
    assert [task.name for task in data.schema.targets] == ["tags.big", "tags.it's", "tags.Red"]
    assert np.isnan(data.train.values[0]).all() and (data.train.values[1:] == (X[1:, [1, 2, 0]] > -0.3)).all()


def test_an_empty_cell_of_text_is_missing_and_a_lone_item_is_no_task_and_both_are_said():
    cells = ["|".join(items) or None for items in SETS[:-1]] + ["big|odd"]
    with pytest.warns(DataWarning, match="No task is made of 'odd'"), pytest.warns(DataWarning, match="write \\[\\]"):
        assert len(prepared(FRAME.assign(tags=cells), targets="tags").schema.targets) == 3


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (["home|garden", "toys", "books"], {"targets": "y"}),
        (["[0, 5]", "[6, 9]", "[10, 20]"], {"targets": "y"}),
        (["a|b", "a", "b"], {"targets": "y", "verbatim": "y"}),
        (["a|b", "a", "b"], {"tasks": [{"name": "y", "kind": "multiclass"}]}),
    ],
)
def test_classes_stay_classes(cells, settings):
    (task,) = prepared(FRAME[:60].assign(y=cells * 20), **settings).schema.targets
    assert len(task.classes) == 3


def test_a_model_of_sets_scores_new_rows_and_a_known_set_informs_other_tasks():
    frame = FRAME.assign(tags=SETS, y=X[:, 2] > -0.3).drop(columns="c")
    model = quick_fit(frame, ["tags", "y"], model="ridge", folds=2, known=["tags"])
    scores = model.evaluate(frame)["tasks"]
    assert scores["tags.Red"]["auc"] > 0.99 and scores["y"]["auc"] > 0.99 > 0.7 > scores["tags.it's"]["auc"]
    assert model.predict({"a": 0, "b": 0, "tags": ["it's"]}).y[0] > 0.8
    with pytest.warns(DataWarning, match="no task for 'big;red'"), pytest.warns(DataWarning, match="Known sets with"):
        model.evaluate(frame.assign(tags=["big;Red", "big"] * 100))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["cat|dog", *["cat", "dog"] * 99, "cat"], "in only 1 row"),
        (["Na", "Na|K", "K", "[]"] * 50, "the cell 'Na' is read as missing"),
    ],
)
def test_a_doubtful_set_gets_a_warning(cells, message):
    with pytest.warns(DataWarning, match=message):
        prepared(FRAME.assign(y=cells), targets="y")


def test_no_figure_pools_tasks_in_different_units():
    frame = FRAME.assign(assay=["nM", "M"] * 100, y=X[:, 0] * np.tile([1e6, 1], 100) + X[:, 1] / 10)
    model = quick_fit(
        frame, "y", task_column="assay", model={"name": "auto", "portfolio": ["ridge", "lightgbm"]}, folds=2
    )
    assert '"pooled"' not in json.dumps(model.metrics)
    assert model.metrics["blend"]["scores"]["y"] == pytest.approx(model.metrics["summary"]["cv"]["score"])
