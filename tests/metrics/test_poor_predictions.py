"""The warning about predictions that are constant, or worse than the label's mean."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import MIXED, quick_fit, random_rows, shop

from polytask import DataWarning
from polytask.core.errors import noted
from polytask.metrics.sanity import warn_of_poor_predictions
from polytask.rows.dataset import Split

pytestmark = pytest.mark.filterwarnings("always::polytask.core.errors.DataWarning")

BINARY, CLASSES, NUMBER = MIXED
WORSE = "worse than predicting the label's mean for"


def said(task, predicted, labels, weights=None, groups=0):
    """The warnings. Rows are dealt at random to the groups."""
    schema, rows = random_rows((task,), len(labels), tuple(f"g{number}" for number in range(groups)))
    weights = None if weights is None else weights[:, None]
    split = Split.of(schema, rows.inputs, labels[:, None].astype(float), np.arange(len(labels)), weights)
    with noted() as messages:
        warn_of_poor_predictions(schema, predicted.reshape(len(labels), -1), split, "test")
    return messages


def informed(task, rows, seed=0):
    """The true chances or means, and labels that are drawn from them."""
    rng = np.random.default_rng(seed)
    if not task.classes:
        return (mean := rng.normal(size=rows)), mean + 1.5 * rng.normal(size=rows)
    chances = rng.dirichlet(np.ones(len(task.classes)), rows)
    return chances[:, -task.width :], (rng.random((rows, 1)) > chances.cumsum(1)).sum(1)


@pytest.mark.parametrize("task", MIXED, ids=lambda task: task.kind)
def test_every_kind_of_task_is_judged(task):
    predicted, labels = informed(task, 300)
    assert not said(task, predicted, labels)
    assert f"{WORSE} {task.name!r}" in said(task, predicted[::-1].copy(), labels)[0]
    assert f"are constant for {task.name!r}." in said(task, predicted[:1].repeat(300, 0), labels)[0]


def test_one_wild_prediction_or_a_common_offset_is_enough():
    predicted, labels = informed(NUMBER, 100)
    assert said(NUMBER, np.append(predicted[:-1], 1e4), labels)
    assert said(NUMBER, predicted + 1000, np.exp(2 * labels).clip(max=500))


def test_the_weights_count():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=500), rng.integers(0, 2, 500)
    labels, weights = 3 * x + 10 * z, 1.0 + 8 * z
    assert not said(NUMBER, x + 9, labels, weights) and said(NUMBER, x + 9, labels)
    assert said(NUMBER, 3 * x + 5, labels, 1.0 * z) and not said(NUMBER, 3 * x + 5, labels)


@pytest.mark.parametrize("task", MIXED, ids=lambda task: task.kind)
def test_a_good_model_on_many_small_tasks_raises_no_alarm(task):
    assert not said(task, *informed(task, 6000), groups=300)


def test_a_rare_class_raises_no_alarm():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        chances = 1 / (1 + np.exp(6 - 1.5 * rng.normal(size=300)))
        alarms += len(said(BINARY, chances, rng.random(300) < chances))
    assert alarms <= 4


def test_many_poor_tasks_make_one_short_message():
    predicted, labels = informed(NUMBER, 20_000)
    (message,) = said(NUMBER, predicted + 10, labels, groups=300)
    assert "'c' over all tasks, 'g0'" in message and "and 296 more" in message and len(message) < 400


@pytest.mark.parametrize(("split", "rows"), [({}, "test"), ({"test": 0}, "validation")])
def test_a_run_keeps_the_warning(split, rows):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=["x", "noise", "error"])
    frame = frame.assign(y=frame.x + frame.pop("error"))
    with pytest.warns(DataWarning, match=f"On the {rows} rows, predictions are {WORSE} 'noise'\\. "):
        quick_fit(frame, ["y", "noise"], model="random_forest", split=split, run_dir="run")
    assert sum(WORSE in each for each in json.loads(Path("run/run.json").read_text())["warnings"]) == 1
    assert "predictions are worse" in Path("run/report.html").read_text()


def test_a_good_run_has_none():
    with noted() as messages:
        quick_fit(shop(), ["clicked", "spend", "tier"], model="lightgbm")
    assert not [each for each in messages if "predictions are" in each]
