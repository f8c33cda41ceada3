"""`data.known`: labels that may be known when predicting."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_export_matches, prepared, quick_fit

import polytask
from polytask import DataWarning, PolytaskError
from polytask.serving.rows import RowChecker

TASKS = ["cheap", "costly", "flag", "grade", {"name": "visits", "kind": "count", "exposure": "years"}]
NAMES = ["cheap", "costly", "flag", "grade", "visits"]


def assays(count=900):
    """All labels share a cause that no input shows."""
    rng = np.random.default_rng(0)
    x, hidden, *noise = rng.normal(size=(6, count))
    years = rng.uniform(1, 3, count)
    labels = {
        "cheap": 100 + 10 * (x + hidden + 0.1 * noise[0]),
        "costly": x - hidden + 0.3 * noise[1],
        "flag": np.where(hidden + 0.3 * noise[2] > 0, "yes", "no"),
        "grade": np.array(["a", "b", "c"])[np.digitize(hidden + 0.3 * noise[3], [-0.5, 0.5])],
        "visits": rng.poisson(years * np.exp(hidden / 2)),
    }
    return pd.DataFrame(labels).where(rng.random((count, 5)) > 0.25).assign(x=x, years=years)


FRAME = assays()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("known")
    quick_fit(FRAME, tasks=TASKS, known=NAMES, model="glm", folds=2, run_dir=folder)
    return folder


def test_with_none_known_it_is_the_plain_model_and_with_labels_much_better(run):
    model, plain = polytask.load(run), quick_fit(FRAME, tasks=TASKS, model="glm", folds=2)
    pd.testing.assert_frame_equal(model.predict(FRAME[["x", "years"]]), plain.predict(FRAME))
    assert model.metrics["test"] == plain.metrics["test"]
    known = model.metrics["test_known"]
    assert known["costly"]["r2"] > 0.85 and known["flag"]["auc"] > 0.9 and known["visits"]["d2"] > 0.2
    test = FRAME.iloc[pd.read_parquet(run / "predictions/test_known.parquet")["_row"]]
    assert model.evaluate(test)["tasks"]["costly"] == pytest.approx(known["costly"])


@pytest.mark.parametrize("name", NAMES)
def test_a_rows_own_label_never_changes_its_prediction(run, name):
    model = polytask.load(run)
    before, after = (model.predict(rows) for rows in (FRAME, FRAME.assign(**{name: FRAME[name].to_numpy()[::-1]})))
    own = [column for column in before if column.startswith(name)]
    assert before[own].equals(after[own]) and not before.equals(after)


def test_any_one_label_helps_and_the_report_says_how_much(run):
    model, rows = polytask.load(run), FRAME.dropna()
    errors = {
        name: ((model.predict(rows[list({"x", "years", name})]).costly - rows.costly) ** 2).mean()
        for name in ("x", "visits", "flag", "cheap")
    }
    assert list(errors.values()) == sorted(errors.values(), reverse=True) and errors["cheap"] < 0.15
    worth = model.metrics["known"]["costly"]
    assert worth["cheap"]["gain"] > worth["flag"]["gain"] > worth["visits"]["gain"] > 0 and "costly" not in worth
    assert "What each known label is worth" in Path(run, "report.html").read_text()


def test_intervals_narrow_with_known_labels_and_still_cover(run):
    model, rows = polytask.load(run), FRAME.dropna(subset="costly")
    informed, blind = (model.predict(own, coverage=0.8) for own in (rows, rows[["x", "years"]]))
    for found in (informed, blind):
        assert rows.costly.between(found["costly.low"], found["costly.high"]).mean() == pytest.approx(0.8, abs=0.06)
    assert (informed["costly.high"] - informed.costly).mean() < 0.6 * (blind["costly.high"] - blind.costly).mean()


def test_explanations_credit_the_known_labels_and_the_export_and_the_server_take_them(run):
    model, rows = polytask.load(run), FRAME.dropna()[:4]
    parts = model.explain(rows)["costly"]
    assert parts.sum(axis=1).tolist() == pytest.approx(model.predict(rows).costly.tolist(), abs=1e-5)
    assert parts.costly.abs().max() < 1e-6 < 0.1 < parts.cheap.abs().max()
    assert model.explain(rows[["x", "years"]])["costly"].cheap.abs().max() == 0
    assert_export_matches(model, FRAME[:20])
    assert_export_matches(model, FRAME[["x", "years", "cheap"]][:5], exported=True)
    sent = [{"x": 0, "years": 1, "cheap": 90}, {"x": 0, "years": 1}]
    assert RowChecker(model.transform).checked(sent, {})[1] == sent[1] | {"cheap": None}


def test_a_known_label_that_its_task_cannot_have_is_left_out_with_a_warning(run):
    model, row = polytask.load(run), {"x": 0, "years": 1}
    with pytest.warns(DataWarning, match="Known labels that their task cannot have"):
        assert model.predict(row | {"grade": "z", "visits": -1}).equals(model.predict(row))


def test_a_task_sees_no_column_of_its_own_label_or_its_funnel():
    frame = FRAME.assign(bought=(FRAME.flag == "yes") & (FRAME.x > 0))
    tasks = ["cheap", {"name": "high", "label": "cheap > 100"}, "flag", {"name": "bought", "given": "flag"}]
    features = prepared(frame, tasks=tasks, known=["cheap", "bought"]).transform.of("known")
    assert [feature.fitted["hidden_from"] for feature in features] == [["cheap", "high"], ["flag", "bought"]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"targets": ["cheap", "costly"], "known": ["chep"]}, "Did you mean 'cheap'"),
        ({"targets": ["cheap"], "known": ["cheap"]}, "would have no effect"),
        ({"tasks": ["cheap", {"name": "y", "label": "costly * 2"}], "known": ["y"]}, "is SQL"),
        ({"tasks": ["cheap", {"name": "years", "kind": "survival"}], "known": ["years"]}, "time is never an input"),
        ({"targets": ["cheap", "costly"], "known": ["cheap"], "split": {"val": 0}}, "learns from held-out rows"),
    ],
)
def test_what_has_no_meaning_is_refused(settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(FRAME, **settings)


@pytest.mark.slow
def test_a_network_with_known_labels_and_a_task_column_embeds_and_trains_on():
    frame = FRAME.assign(site=np.arange(len(FRAME)) % 2).drop(columns=["flag", "grade", "visits"])
    frame.loc[frame.site == 1, "costly"] *= 1000
    settings = {"known": ["cheap"], "task_column": "site", "split": {"val": 0.4}, "optimizer": {"lr": 0.01}}
    model = quick_fit(frame, ["cheap", "costly"], epochs=5, run_dir="run", **settings)
    assert model.schema.scales and len(model.embed(frame)) == len(frame)
    for found in (model, quick_fit(frame, init="run", epochs=1)):
        assert min(found.metrics["test_known"][f"{site}.costly"]["r2"] for site in "01") > 0.75
