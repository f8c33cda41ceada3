"""Both against scikit-learn."""

import further_kinds
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from support import EVERY_KIND, assert_export_matches, quick_fit, shop

from polytask.learners.solved.models import kernel_ridge

ALL_TRAIN = {"split": {"val": 0, "test": 0}, "calibrate": False}


def smooth(rows=200, columns=6):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return frame, np.sin(2 * frame.x0) + frame.x1**2 / 2 + 0.1 * rng.normal(size=rows)


def test_kernel_ridge_solves_its_kernel_and_finds_the_columns_that_matter(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "PENALTIES", torch.tensor([0.1], dtype=torch.float64))
    x, y = smooth()
    model = quick_fit(x[:150].assign(y=y), "y", model="kernel_ridge", **ALL_TRAIN)
    relevance = model.module.projection.numpy()
    assert relevance[:2].min() > 1.5 * relevance[2:].max()
    rows = np.arcsinh((x - x[:150].mean()) / x[:150].std(ddof=0)) * relevance
    kernel, mean = np.exp(-cdist(rows, rows[:150])), y[:150].mean()
    reference = KernelRidge(0.1, kernel="precomputed").fit(kernel[:150], y[:150] - mean)
    np.testing.assert_allclose(model.predict(x[150:]).y, reference.predict(kernel[150:]) + mean, atol=5e-3)


def test_its_errors_are_those_of_leaving_each_row_out():
    x, y = smooth(30)
    kernel, weights = np.exp(-cdist(x, x) / 3), np.linspace(0.5, 2, 30)
    own = kernel_ridge.TaskSet(None, None, torch.tensor(y.to_numpy())[:, None], None, torch.tensor(weights))
    y = y.to_numpy() - np.average(y, weights=weights)
    errors = []
    for row in range(30):
        rest = np.arange(30) != row
        fit = KernelRidge(1, kernel="precomputed").fit(kernel[rest][:, rest], y[rest], weights[rest])
        errors.append(y[row] - fit.predict(kernel[[row]][:, rest])[0])
    found = own.errors(torch.tensor(kernel))[kernel_ridge.PENALTIES == 1].item()
    assert found == pytest.approx(weights @ np.square(errors) / (weights @ y**2))


def test_spectra_whose_baseline_drowns_the_peak_are_whitened():
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 120)
    amount, baselines = rng.normal(size=250), rng.normal(size=(250, 8)) @ np.cos(np.arange(8)[:, None] * 3 * bands)
    spectra = pd.DataFrame(baselines + 0.1 * amount[:, None] * np.exp(-(((bands - 0.5) / 0.03) ** 2))).add_prefix("nm")
    model = quick_fit(spectra.assign(amount=amount), "amount", model="kernel_ridge")
    assert model.module.settings["whitens"] and model.metrics["test"]["amount"]["r2"] > 0.9


@pytest.mark.slow
def test_kernel_ridge_takes_gaps_and_more_rows_than_points_and_exports():
    frame = shop()
    frame.loc[::3, "spend"] = np.nan
    model = quick_fit(frame, tasks=EVERY_KIND, model={"name": "kernel_ridge", "points": 300})
    assert model.metrics["summary"]["test"]["score"] > 0.7
    assert_export_matches(model, frame[:20])


def test_glm_is_logistic_and_poisson_regression():
    frame = further_kinds.table()[["x", "z", "bought", "claims"]]
    tasks = ["bought", {"name": "claims", "kind": "count"}]
    model = quick_fit(frame, tasks=tasks, model={"name": "glm", "lam": 20}, **ALL_TRAIN)
    x, found = frame[["x", "z"]].apply(lambda own: (own - own.mean()) / own.std(ddof=0)), model.predict(frame)
    logistic = LogisticRegression(C=1 / 20).fit(x, frame.bought)
    np.testing.assert_allclose(found.bought, logistic.predict_proba(x)[:, 1], atol=2e-3)
    unit = model.schema.targets[1].scale
    poisson = PoissonRegressor(alpha=20 / len(x)).fit(x, frame.claims / unit)
    np.testing.assert_allclose(found.claims, unit * poisson.predict(x), rtol=1e-2)
