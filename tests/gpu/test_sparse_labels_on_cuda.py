"""Bounds, survival and known labels."""

import numpy as np
import pandas as pd
import pytest
from support import quick_fit

import polytask

TASKS = [
    "level",
    {"name": "rate", "kind": "log_regression"},
    {"name": "death", "kind": "survival", "label": "days", "event": "died", "times": [4, 9]},
]


def patients(count=300):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, count))
    level = np.where(x + noise < -0.5, "< -0.5", (x + noise).round(3).astype(str))
    days, died = rng.exponential(10 * np.exp(-x)), rng.random(count) < 0.7
    return pd.DataFrame({"x": x, "level": level, "rate": np.exp(x - noise), "days": days, "died": died})


@pytest.mark.parametrize(
    ("model", "trainer"),
    [("shared_bottom", {}), ("shared_bottom", {"precision": "16-mixed"}), ("glm", {}), ("auto", {})],
)
@pytest.mark.slow
def test_sparse_labels_train_on_the_gpu_and_predict_as_on_the_cpu(gpu, model, trainer):
    frame, trainer = patients(), trainer | {"accelerator": "auto"}
    quick_fit(frame, tasks=TASKS, known=["level", "rate"], model=model, trainer=trainer, run_dir="run")
    found, expected = (polytask.load("run", each).predict(frame[["x", "rate"]]) for each in ("cuda", "cpu"))
    assert found.notna().all(axis=None)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-5)
