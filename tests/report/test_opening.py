"""What a run's report leads with: the picture of the scores, and the columns' effects."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit, shop

from polytask.predictor.explaining.effects import effects_of


def test_a_linear_models_effects_are_its_coefficients():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(50, 10, 400), "b": rng.normal(size=400), "c": rng.normal(size=400)})
    frame = frame.assign(kind=rng.choice(["<x>", "y"], 400, p=[0.7, 0.3]), noise=rng.normal(size=400))
    frame["y"] = 2 * frame.a - 3 * frame.b + 20 * (frame.kind == "y")
    model = quick_fit(frame, "y", model={"name": "ridge", "lam": 1e-6}, run_dir="run")
    a, kind, b = effects_of(model, prepared(frame, targets=["y"]).train.rows.inputs)["y"]
    assert (a.column, kind.column, b.column) == ("a", "kind", "b")
    assert np.diff(a.means) / np.diff(a.places) == pytest.approx(2, rel=1e-3)
    assert np.diff(b.means) / np.diff(b.places) == pytest.approx(-3, rel=1e-3)
    assert [a.places[0], a.places[-1]] == pytest.approx(frame.a.quantile([0.05, 0.95]).tolist(), abs=2)
    assert kind.names == ["<x>", "y"] and kind.means[1] - kind.means[0] == pytest.approx(20, rel=1e-3)
    assert "&lt;x&gt;" in (page := Path("run/report.html").read_text()) and "<x>" not in page


def test_a_trend_is_named_by_its_dates():
    frame = shop(200).assign(spend=lambda rows: pd.to_datetime(rows.signup).rank())[["signup", "visits", "spend"]]
    model = quick_fit(frame, "spend", model="ridge")
    trend = effects_of(model, prepared(frame, targets=["spend"]).train.rows.inputs)["spend"][0]
    assert trend.column == "signup (trend)" and set(trend.names) <= set(frame.signup)


def test_the_picture_comes_first_and_the_tables_of_metrics_are_folded(shop_run):
    page = (shop_run / "report.html").read_text()
    assert page.index("<svg") < page.index("<details>") < page.index("<table") < page.index("</details>")
    titles = re.findall("<h2>(.*?)</h2>", page)[:3]
    assert titles == ["Scores (test rows)", "All metrics (test rows)", "What the predictions rest on"]
