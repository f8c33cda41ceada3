"""The MMoE paper's generator."""

import numpy as np
import pytest

from polytask.config.composing import as_overrides, composed, settings_of, typed
from polytask.core.errors import PolytaskError
from polytask.tables.catalogue import open_dataset
from polytask.tables.datasets.synthetic import parameters, synthetic
from polytask.tables.prepare import prepare


def opened(*words):
    return open_dataset(settings_of(composed(as_overrides(typed(["data=synthetic", *words])))).data, {})


def drawn(**settings):
    frame = synthetic(**settings)["path"].to_pandas()
    return frame.filter(regex="^x").to_numpy(), frame.filter(regex="^y").to_numpy()


@pytest.mark.parametrize(
    ("tasks", "cosine"),
    [(1, -1), (2, -1), (2, 0), (2, 0.9), (2, 1), (3, -0.5), (4, -1 / 3), (7, 0.3), (7, 1), (100, -1 / 99)]
    + [(100, 1 - 10.0**-digits) for digits in (3, 12, 16)],
)
def test_the_weights_have_unit_length_and_the_asked_cosine(tasks, cosine):
    weights = parameters(cosine, tasks, 1.0, 0)[0]
    np.testing.assert_allclose(weights @ weights.T, np.where(np.eye(tasks), 1, cosine), atol=1e-9)


def test_two_tasks_have_the_papers_weights():
    u1, u2 = parameters(0, 2, 1.0, 0)[0]
    np.testing.assert_allclose(parameters(0.6, 2, 1.0, 0)[0], [u1, 0.6 * u1 + 0.8 * u2], atol=1e-12)


def test_the_labels_are_the_formula_plus_independent_noise():
    x, y = drawn(correlation=0.3, task_count=3, sine_scale=2.0, seed=4, rows=20_000)
    weights, alpha, beta = parameters(0.3, 3, 2.0, 4)
    linear = x @ weights.T
    noise = y - linear - np.sin(linear[..., None] * alpha + beta).sum(-1)
    assert alpha.shape == beta.shape == (10,)
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.003)
    np.testing.assert_allclose(np.cov(noise.T), 0.01 * np.eye(3), atol=0.0005)
    np.testing.assert_allclose(x.T @ x / len(x), np.eye(100), atol=0.05)


def test_the_sines_have_the_asked_scale():
    draws = np.array([parameters(0, 2, 0.1, seed)[1:] for seed in range(50)])
    np.testing.assert_allclose(draws.std((0, 2)), 0.1, rtol=0.1)


def test_the_correlation_changes_only_the_later_labels_and_the_seed_everything():
    (x, y), (same_x, related_y), (other_x, other_y) = (
        drawn(rows=50, **settings) for settings in ({}, {"correlation": 0.9}, {"seed": 1})
    )
    assert (x == same_x).all() and (y[:, 0] == related_y[:, 0]).all() and (y[:, 1] != related_y[:, 1]).all()
    assert (x != other_x).all() and (y != other_y).all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data.correlation=1.1", "data.correlation=1.1 is not valid"),
        ("data.correlation=nan", "data.correlation=nan is not valid"),
        ("data.correlation=-0.6 data.task_count=3", "3 tasks cannot .* the least is -1/2"),
        ("data.task_count=101", "data.task_count=101 is not valid"),
    ],
)
def test_impossible_settings_are_refused(words, message):
    with pytest.raises(PolytaskError, match=message):
        opened(*words.split())


@pytest.mark.parametrize(("words", "names"), [((), ["y1", "y2", "y3"]), (("data.targets=[y2]",), ["y2"])])
def test_the_pipeline_gets_regression_tasks_and_no_label_as_an_input(words, names):
    data = prepare(*opened("data.rows=200", "data.task_count=3", *words))
    assert [(task.name, task.kind) for task in data.schema.targets] == [(name, "regression") for name in names]
    assert data.schema.numeric == 100 and [len(split) for split in (data.train, data.val, data.test)] == [140, 30, 30]
