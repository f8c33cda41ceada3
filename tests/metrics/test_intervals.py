"""Intervals against textbook ones, against identities, and against the truth of simulations."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special, stats
from support import FUNNEL, MIXED

from benchmarks.simulated import Design, coverage, split_of
from polytask.core.metric import Metric, Scored
from polytask.metrics.counts import counts_of
from polytask.metrics.scores import score
from polytask.metrics.spread import Jackknife
from polytask.metrics.uncertainty import intervals_and_counts
from polytask.metrics.units import Units, numbered_clusters, time_blocks, units_of
from polytask.rows.dataset import Predicted
from polytask.schema import Schema

BINARY, _, NUMBER = MIXED


def example(task, rows, seed=0):
    """Predictions [N, O] that tell something of the labels [N]."""
    rng = np.random.default_rng(seed)
    if not task.classes:
        predicted = rng.normal(size=(rows, 1))
        return predicted, predicted[:, 0] + rng.normal(size=rows)
    logits = rng.normal(size=(rows, len(task.classes)))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return special.softmax(logits, 1)[:, -task.width :], labels


def held_out(tasks, rows, groups=(), weights=None, **keys):
    schema = Schema(targets=tasks, groups=groups)
    predictions, labels = zip(*(example(task, rows, seed) for seed, task in enumerate(tasks)), strict=True)
    split = split_of(schema, 1.0 * np.column_stack(labels), np.arange(rows) % schema.group_count)
    if weights is not None:
        split.rows.weights[:, 0] = torch.tensor(weights)
    return schema, Predicted(replace(split, **keys), np.hstack(predictions))


def measured(schema, rows):
    scores = score(schema, rows.predictions, rows.split)
    return scores, intervals_and_counts(schema, rows, scores)


def of_one_task(task, predicted, labels, **keys):
    schema = Schema(targets=(task,))
    split = replace(split_of(schema, np.array(labels, float)[:, None]), **keys)
    found = measured(schema, Predicted(split, np.array(predicted, float)[:, None]))[1]
    return found["intervals"][task.name], found["counts"][task.name]


def leaves(values, intervals):
    for name, value in values.items():
        if isinstance(value, dict):
            yield from leaves(value, intervals[name])
        elif name != "rows":
            yield name, value, intervals[name]


@pytest.mark.parametrize("task", MIXED, ids=lambda task: task.kind)
def test_a_rows_influence_is_the_derivative_by_its_weight(task):
    predicted, labels = example(task, 40)
    rows = Scored(task, task.main(predicted.round(2).clip(0.01, 0.99)), labels, np.linspace(0.5, 3, 40))
    for name, metric in task.metrics.items():
        if metric.influence:
            up, down = (
                np.array([metric.compute(replace(rows, weights=rows.weights * (1 + step))) for step in steps])
                for steps in (1e-4 * np.eye(40), -1e-4 * np.eye(40))
            )
            np.testing.assert_allclose(metric.influence(rows), (up - down) / 2e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("task", MIXED, ids=lambda task: task.kind)
def test_a_metric_without_an_influence_gets_the_same_standard_error(task):
    """Computing again is the jackknife itself. Influences match it for a mean, and otherwise to first order."""
    predicted, labels = example(task, 3000)
    rng = np.random.default_rng(0)
    jackknife = Jackknife(
        Scored(task, task.main(predicted), labels, rng.lognormal(size=3000)),
        Units("groups", rng.integers(30, size=3000)),
    )
    for name in task.metrics.keys() - {"gauc", "ece"}:  # the one has no influence, and the other has kinks
        metric = task.metrics[name]
        quick, again = (jackknife.of_metric(each).variance for each in (metric, replace(metric, influence=None)))
        assert quick**0.5 == pytest.approx(again**0.5, rel=0.05), name


def test_a_plugins_metric_needs_only_its_function(monkeypatch):
    """With equal groups, the jackknife of a mean is Student's interval for the groups' means."""
    bare = Metric(lambda rows: rows.mean(rows.predicted - rows.labels))
    monkeypatch.setitem(type(NUMBER).metrics, "mean_error", bare)
    predicted, labels = example(NUMBER, 200)
    found = of_one_task(NUMBER, predicted[:, 0], labels, clusters=np.arange(200) // 20)[0]["mean_error"]
    expected = stats.ttest_1samp((predicted[:, 0] - labels).reshape(10, 20).mean(1), 0).confidence_interval()
    assert found == pytest.approx(expected)


def test_on_many_independent_rows_the_intervals_are_the_textbooks():
    predicted, labels = example(BINARY, 5000)
    right = int(((predicted[:, 0] >= 0.5) == labels).sum())
    expected = stats.binomtest(right, 5000).proportion_ci(method="wilson")
    assert of_one_task(BINARY, predicted[:, 0], labels)[0]["accuracy"] == pytest.approx(expected, abs=2e-5)
    predicted, labels = example(NUMBER, 5000)
    errors = (predicted[:, 0] - labels) ** 2
    expected = stats.bootstrap([errors], np.mean, n_resamples=2000, method="percentile", rng=0).confidence_interval
    assert of_one_task(NUMBER, predicted[:, 0], labels)[0]["mse"] == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize("tasks", [MIXED, FUNNEL], ids=["mixed", "funnel"])
@pytest.mark.parametrize("groups", [(), ("g", "h")])
def test_every_metric_has_an_interval_around_it(tasks, groups):
    weights, users = np.arange(400) % 5, np.arange(400) // 10
    scores, found = measured(*held_out(tasks, 400, groups, weights, users=users))
    everything = [*leaves(scores.tasks, found["intervals"]), *leaves(scores.summary, found["summary_intervals"])]
    assert {"weighted_score", "weighted_gauc", "brier"} <= {name for name, _, _ in everything}
    for name, value, (low, high) in everything:
        assert low <= value <= high and low < high, name
    for name, _, (low, high) in leaves(scores.tasks, found["intervals"]):
        assert "slope" in name or ((low >= 0 or name == "r2") and (high <= 1 or not name.endswith(("auc", "r2", "f1"))))


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("key", ["users", "times"])
def test_a_handful_of_rows_gives_finite_intervals_or_none(rows, key):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        _, found = measured(*held_out(MIXED, rows, ("g", "h"), np.arange(rows) % 2, **{key: np.arange(rows) // 2}))
    json.dumps(found, allow_nan=False)
    assert all(each["too_few"] for each in found["counts"].values())


def test_a_perfect_auc_on_three_events_is_uncertain_and_flagged():
    intervals, counts = of_one_task(BINARY, np.linspace(0, 1, 255), np.arange(255) >= 252)
    assert intervals["auc"][0] < 0.5 and intervals["auc"][1] == 1
    assert counts == {"rows": 255, "events": 3, "too_few": ["events"]}


def test_no_errors_on_forty_groups_say_little_if_a_group_shares_its_label():
    groups, noise = np.arange(4000) // 100, np.random.default_rng(0).random(4000) / 10
    shared, own = (
        of_one_task(BINARY, 0.1 + 0.7 * labels + noise, labels, clusters=groups)[0]["accuracy"]
        for labels in (groups % 2, np.arange(4000) % 2)
    )
    assert shared[0] < 1 - 3 / 40 and own[0] > 0.995  # the rule of three


@pytest.mark.parametrize("key", ["clusters", "users", "times"])
def test_repeating_every_row_ten_times_changes_no_interval(key):
    schema, once = held_out(MIXED, 200, **{key: np.random.default_rng(0).integers(35, size=200)})
    again = np.arange(200).repeat(10)
    repeated = Predicted(once.split.take(torch.tensor(again)), once.predictions[again])
    before, after = (measured(schema, each)[1] for each in (once, repeated))
    for part in ("intervals", "summary_intervals"):
        for name, ends, repeated_ends in leaves(before[part], after[part]):
            assert repeated_ends == pytest.approx(ends, abs=1e-5), name


@pytest.mark.parametrize("task", [BINARY, NUMBER], ids=lambda task: task.kind)
def test_the_score_of_one_task_has_its_interval_and_so_has_that_of_a_task_and_its_copy(task):
    schema, rows = held_out((task,), 2000)
    found = measured(schema, rows)[1]
    expected = found["intervals"][task.name][task.main_metric]
    assert found["summary_intervals"]["score"] == pytest.approx(expected)
    twice = Schema(targets=(task, task.model_copy(update={"name": "copy"})))
    copied = Predicted(split_of(twice, rows.split.values.repeat(2, 1)), rows.predictions.repeat(2, 1))
    assert measured(twice, copied)[1]["summary_intervals"]["score"] == pytest.approx(expected, abs=1e-4)


def test_time_comes_before_the_splits_groups_and_those_before_data_group():
    split = split_of(Schema(targets=(NUMBER,)), np.zeros((4, 1)))
    assert units_of(split).name == "rows"
    split = replace(split, users=np.array([5, -1, 5, -1]))
    assert units_of(split).of_row.tolist() == [0, 1, 0, 2]
    split = replace(split, clusters=np.array([0, 0, 1, 1]), times=np.full(4, np.nan))
    assert units_of(split).of_row.tolist() == [0, 0, 1, 1]
    assert units_of(replace(split, times=np.arange(4.0))).name == "blocks"


def test_blocks_are_consecutive_and_keep_a_time_together():
    times = np.random.default_rng(0).permutation(np.append(np.arange(100.0).repeat(3), [np.nan] * 2))
    np.testing.assert_array_equal(time_blocks(times).of_row, np.nan_to_num(times // 10, nan=10))


def test_groups_are_too_few_if_one_holds_most_rows_or_the_events():
    even = numbered_clusters(np.arange(400) // 10)
    assert counts_of(even, classes=np.arange(400) % 2).as_json()["too_few"] == []
    assert counts_of(even, classes=np.arange(400) < 30).as_json()["too_few"] == ["events"]
    assert counts_of(numbered_clusters(np.arange(400).clip(max=39))).as_json()["too_few"] == ["groups"]
    assert counts_of(Units("rows", np.arange(400)), np.append(1000, np.ones(399))).as_json()["too_few"] == ["rows"]


@pytest.mark.slow(but=["groups", "time"])
@pytest.mark.parametrize(
    "design", [Design(300), Design(600, groups=30), Design(500, memory=0.9)], ids=["rows", "groups", "time"]
)
def test_intervals_cover_the_true_metrics(design):
    shares = coverage(design, 200, true_rows=100_000)
    assert shares.pop("flagged") == 0 and min(shares.values()) >= 0.9
    assert shares["number.mse"] < 0.99  # nor are they needlessly wide
