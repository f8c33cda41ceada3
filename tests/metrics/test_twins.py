"""Where a metric is written twice, both give the same value."""

import numpy as np
import pytest

from polytask.core.ranking_metrics import GAUC, ranking_metrics
from polytask.metrics.values import scored_rows
from polytask.tasks import KINDS, Task

TWINS = [(kind, name) for kind in KINDS.names() for name, metric in KINDS[kind].metrics.items() if metric.unweighted]


def drawn_rows(kind, seed):
    """Draws from 1 to 200 rows. They may have tied or certain predictions, absent classes and labels in any unit."""
    rng = np.random.default_rng(seed)
    task, rows = Task(name="y", kind=kind), rng.choice([1, 2, 5, 30, 200])
    chances = rng.dirichlet(np.ones(4) * rng.choice([0.01, 1]), rng.choice([3, rows]))
    chances = chances[rng.integers(len(chances), size=rows)]
    if task.has_classes:
        labels = rng.integers(rng.integers(1, (task.class_count or 4) + 1), size=rows)
        predicted = chances[:, 0] if task.is_event else chances
    else:
        unit = 10.0 ** rng.integers(-8, 12)
        predicted, labels = unit * chances[:, 0], unit * rng.random(rows)
    return scored_rows(task, predicted, labels, rng.random(), rng.integers(-1, 6, rows), np.ones(rows))


@pytest.mark.parametrize(("kind", "name"), TWINS)
def test_with_equal_weights_a_metric_is_that_of_torchmetrics(kind, name):
    metric = KINDS[kind].metrics[name]
    tolerance = 1e-6 if metric.bounds == (0, 1) else 0  # torchmetrics gives shares in float32
    for seed in range(30):
        rows = drawn_rows(kind, seed)
        plain = metric.unweighted(rows)
        assert metric.compute(rows) == (None if plain is None else pytest.approx(float(plain), 1e-9, tolerance)), seed


def test_with_equal_weights_a_binary_tasks_gauc_is_that_of_any_ranking():
    for seed in range(100):
        rows = drawn_rows("binary", seed)
        assert rows.task.metrics[GAUC].compute(rows) == pytest.approx(ranking_metrics(1)[GAUC].compute(rows)), seed
