"""Rates and shares far below 1 are predicted as they are, in whatever unit they come."""

import numpy as np
import pandas as pd
import pytest
from support import assert_export_matches, quick_fit

TREES = {
    "extra_trees": {"name": "extra_trees", "trees": 10},
    "random_forest": {"name": "random_forest", "trees": 10, "feature_fraction": 1.0},
    "lightgbm": {"name": "lightgbm", "rounds": 100},
}


def factories(rows=600):
    """With the truth behind each label. The old plant has never had a fault."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"heat": rng.normal(size=rows), "plant": rng.choice(["new", "old"], rows), "cycles": 1e13})
    risk, noise = np.exp(frame.heat / 2), rng.gamma(30, 1 / 30, rows)
    truth = pd.DataFrame({"faults": 50 * risk * (frame.plant == "new"), "lead": 1e-7 * risk, "purity": 1e-5 * risk})
    frame = frame.assign(faults=rng.poisson(truth.faults), lead=truth.lead * noise, purity=1 - truth.purity * noise)
    return frame, truth


TASKS = [
    {"name": "faults", "kind": "count", "exposure": "cycles"},
    {"name": "lead", "kind": "proportion"},
    {"name": "purity", "kind": "proportion"},
]


@pytest.mark.parametrize("name", TREES)
def test_trees_follow_tiny_rates_and_shares(name):
    frame, truth = factories()
    found = quick_fit(frame, tasks=TASKS, task_column="plant", model=TREES[name]).predict(frame)
    found["purity"] = 1 - found.purity
    for task in truth:
        assert found[task].sum() == pytest.approx(truth[task].sum(), rel=0.05), task
        assert found[task].corr(truth[task]) > 0.9, task
    assert found.faults[frame.plant == "old"].median() < 0.1


@pytest.mark.slow
def test_an_export_has_the_same_floors():
    frame, _ = factories()
    frame["hot"] = frame.heat > 0  # whose leaves are certain
    model = quick_fit(frame, tasks=[*TASKS, "hot"], model=TREES["random_forest"])
    assert_export_matches(model, frame[:50])
