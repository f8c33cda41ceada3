"""Times to an event: the life table, its metrics, and how its labels are read."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from own_loaders import fitted, rows, splits
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.util import Surv
from support import assert_export_matches, prepared, quick_fit

import polytask
from polytask import PolytaskError
from polytask.core.survival_metrics import censoring_weights, incidence, pairs

DEATH = {"name": "death", "kind": "survival", "label": "days", "event": "died", "times": [4, 9]}
CAUSES = DEATH | {"event": "cause", "censored": "alive"}


def followed(count=1500, effect=1.0, is_rounded=False):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, count))
    ends = rng.exponential([20 * np.exp(-effect * a), 30 * np.exp(-effect * b), np.full(count, 15)])
    days, first = np.floor(ends.min(0)) if is_rounded else ends.min(0), ends.argmin(0)
    cause = np.array(["cancer", "heart", "alive"])[first]
    return pd.DataFrame({"a": a, "b": b, "days": days, "died": first < 2, "cause": cause})


@pytest.mark.parametrize("is_rounded", [False, True])
def test_the_concordance_is_scikit_survivals_and_its_influence_the_derivative(is_rounded):
    frame = followed(300, is_rounded=is_rounded)
    given = (frame.a.round(1).to_numpy(), frame.days.to_numpy(), frame.died.to_numpy())
    found = pairs(*given, np.ones(300))
    assert found.concordance == pytest.approx(concordance_index_censored(*given[::-1])[0])
    nudged = [pairs(*given, 1 + 1e-6 * (np.arange(300) == row)).concordance for row in range(10)]
    assert (np.array(nudged) - found.concordance) / 1e-6 == pytest.approx(found.influence[:10], abs=1e-7)


def test_with_ties_the_weighted_share_of_events_is_aalen_johansens():
    frame = followed(is_rounded=True)
    times, causes = frame.days.to_numpy(), frame.cause.map({"alive": 0, "cancer": 1, "heart": 2}).to_numpy()
    distinct, reference = cumulative_incidence_competing_risks(causes, times)
    assert incidence(times, causes, np.ones(len(times)), causes == 2)[1] == pytest.approx(reference[2])
    weights = censoring_weights(times, causes, np.ones(len(times)), 9)
    assert weights.mean() == pytest.approx(1)
    assert (weights * (causes == 2) * (times <= 9)).mean() == pytest.approx(reference[2][distinct == 9][0])


def test_a_run_reports_scikit_survivals_metrics_draws_its_curves_and_exports():
    frame = followed().drop(columns="cause")
    model = quick_fit(frame, tasks=[DEATH], epochs=4, run_dir="run", optimizer={"lr": 0.01})
    test = frame.iloc[pd.read_parquet("run/predictions/test.parquet")["_row"]]
    found, scores = model.predict(test), model.metrics["test"]["death"]
    assert list(found) == ["death", "death.by4", "death.by9"] and list(model.transform.columns) == ["a", "b"]
    assert (
        0.65 < scores["concordance"] == pytest.approx(concordance_index_censored(test.died, test.days, found.death)[0])
    )
    labels = Surv.from_arrays(test.died, test.days)
    expected = brier_score(labels, labels, 1 - found.iloc[:, 1:], [4, 9])[1]
    assert [scores["brier@4"], scores["brier@9"], scores["brier"]] == pytest.approx([*expected, expected.mean()])
    low, high = model.metrics["intervals"]["test"]["death"]["brier@9"]
    assert low < scores["brier@9"] < high and model.metrics["counts"]["test"]["death"]["events"] == test.died.sum()
    assert model.evaluate(test)["tasks"]["death"] == pytest.approx(scores)
    assert "Risk over time" in Path("run/report.html").read_text()
    assert model.explain(test[:3])["death.by9"].sum(axis=1).tolist() == pytest.approx(found["death.by9"][:3].tolist())
    assert_export_matches(model, test[:9])


@pytest.mark.parametrize("is_rounded", [False, True], ids=["exact times", "ties and zeros"])
def test_without_inputs_the_risks_are_aalen_johansens(is_rounded):
    frame = followed(4000, is_rounded=is_rounded).assign(noise=np.arange(4000) % 2)[["noise", "days", "cause"]]
    task = CAUSES | ({"times": list(range(1, 10))} if is_rounded else {})
    model = quick_fit(frame, tasks=[task], model={"name": "glm", "lam": 1e9}, split={"val": 0, "test": 0})
    found = model.predict(frame[:1])
    causes = frame.cause.map({"alive": 0, "cancer": 1, "heart": 2})
    times, reference = cumulative_incidence_competing_risks(causes, frame.days)
    for by in (4, 9):
        own = [found[f"death{cause}.by{by}"][0] for cause in ("", ".cancer", ".heart")]
        assert own == pytest.approx(reference[:, times <= by][:, -1], abs=0.002)


def test_risks_never_fall_and_the_causes_sum_to_at_most_one():
    (task,) = prepared(followed(), tasks=[CAUSES], drop="died").schema.targets
    outputs = task.link(30 * torch.randn(task.width, 500, generator=torch.Generator().manual_seed(0)).double())
    found = pd.DataFrame(task.columns(task.activate(outputs).T.numpy(), None))
    assert (found[".cancer.by4"] <= found[".cancer.by9"]).all() and found[".by9"].between(0, 1).all()
    assert found[".by9"].tolist() == pytest.approx((found[".cancer.by9"] + found[".heart.by9"]).tolist())


def test_each_cause_follows_its_own_input_and_no_events_time_is_an_input():
    frame = followed().assign(other_days=lambda rows: rows.days + 1)
    other = {"name": "other", "kind": "survival", "label": "other_days", "event": "died"}
    model = quick_fit(frame, tasks=[CAUSES, other], model="glm", folds=2)
    found = model.predict(frame[["a", "b"]])
    assert found["death.cancer.by4"].corr(frame.a) > 0.8 and found["death.heart.by4"].corr(frame.b) > 0.8
    assert model.metrics["cv"]["death"]["concordance@heart"] > 0.65


@pytest.mark.parametrize(
    ("column", "cell", "task", "message"),
    [
        ("days", "-3", DEATH, "label -3 in data row 8"),
        ("days", "<3", DEATH, "data row 8: its time is an upper bound"),
        ("days", ">3", DEATH | {"event": "a = a"}, "data row 8: it has an event, and its time is only a lower bound"),
        (
            "days",
            "3",
            DEATH | {"event": "nullif(died, false)"},
            "No row of 'death' is censored, and its event is empty",
        ),
        ("died", "2", DEATH, "data row 8: its event is '2', which is neither yes nor no"),
        ("cause", "heart", CAUSES | {"censored": "living"}, "Name the one that means no event yet"),
        ("days", "3", DEATH | {"times": [9999]}, "no row is followed past"),
        ("days", "3", DEATH | {"event": "dead"}, "no column 'dead'"),
    ],
)
def test_a_bad_label_names_its_row(column, cell, task, message):
    frame = followed(100).round(2).astype(str)
    frame.loc[7, column] = cell
    with pytest.raises(PolytaskError, match=message):
        prepared(frame, tasks=[task])


def test_an_empty_event_is_a_missing_label_and_spellings_of_a_cause_are_one():
    frame = followed(100)
    frame.loc[:9, "cause"], frame.loc[10:19, "cause"] = None, frame.cause[10:20].str.upper()
    data = prepared(frame, tasks=[CAUSES], split={"val": 0, "test": 0})
    assert data.schema.targets[0].causes == ("cancer", "heart") and data.labelled.item() == 90


def test_a_backbone_takes_pairs_of_a_time_and_an_event():
    def timed(*given):
        return [(x, {"death": torch.stack([(-x[0]).exp(), 1.0 * (x[1] > -1)])}) for x, _ in rows(*given)]

    model = fitted(splits(timed), tasks=[{"name": "death", "kind": "survival", "times": [0.5, 1, 2]}], epochs=8)
    assert model.metrics["test"]["death"]["concordance"] > 0.85


@pytest.mark.slow
def test_auto_and_compare_take_survival_beside_other_kinds():
    frame = followed(400).assign(y=lambda rows: rows.a**2).drop(columns="died")
    members = quick_fit(frame, tasks=[CAUSES, "y"], model="auto", folds=2).metrics["blend"]["members"]
    assert members["glm"]["weights"]["death"] > 0 == members["lightgbm"]["weights"]["death"]
    short = {"seeds": 1, "folds": 0, "verbose": False, "trainer": {"max_epochs": 1}, "run_dir": "compared"}
    found = polytask.compare(frame, tasks=[CAUSES, "y"], models=["shared_bottom"], **short)["models"]["shared_bottom"]
    assert found["tasks"]["death"]["mean"] == pytest.approx(
        polytask.load(found["run_dir"]).metrics["test"]["death"]["concordance"]
    )


def test_censoring_may_be_written_with_the_time_or_as_several_values():
    frame = followed(100).round(2)
    marked = frame.assign(days=frame.days.astype(str) + np.where(frame.died, "", "+"))
    worded = frame.assign(cause=np.where(frame.died, "dead", ["alive", "lost"] * 50))
    ways = ((frame, DEATH), (marked, DEATH | {"event": None}), (worded, CAUSES | {"censored": ["alive", "lost"]}))
    first, *others = (prepared(rows, tasks=[task]).train.rows.shaped(0) for rows, task in ways)
    assert all(map(first.equal, others))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (DEATH | {"event": None}, "every time counts as an event"),
        (DEATH | {"times": [1e-6]}, "Give `times` in the label's unit"),
        (CAUSES, "include 'haert', in under 5 rows"),
    ],
)
def test_a_likely_mistake_gets_a_warning(task, message):
    frame = followed(100)
    frame.loc[7, "cause"] = "haert"
    with pytest.warns(polytask.DataWarning, match=message):
        prepared(frame, tasks=[task])
