"""Comparisons over folds, and from Python."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import ROOT, quick_fit, shop

import polytask
from polytask.comparison import conclusion

LINEAR = {"models": ["mtrl"], "seeds": 1, "verbose": False}
BY_PATIENT = {"by": "group", "column": "patient"}


@pytest.mark.slow
def test_a_small_grouped_table_is_compared_over_folds_of_whole_groups():
    visits = pd.read_csv(ROOT / "examples" / "visits.csv")
    result = polytask.compare(visits, ["motor", "fell"], split=BY_PATIENT, run_dir="out", **LINEAR)
    assert json.loads(json.dumps(result)) == json.loads(Path("out/compare.json").read_text())
    assert result["split"] == BY_PATIENT | {"folds": 5}

    cv = {name: pd.read_parquet(f"out/runs/{name}-seed0/predictions/cv.parquet") for name in ("ridge", "mtrl")}
    errors = {name: (rows.motor - rows["motor.label"]) ** 2 for name, rows in cv.items()}
    patients = visits.patient[cv["ridge"]._row].to_numpy()
    found = result["models"]["mtrl"]["tasks"]["motor"]
    assert found["gain"] == pytest.approx((errors["ridge"] - errors["mtrl"]).mean())
    assert found["counts"] == {"rows": len(patients), "groups": len(set(patients)), "too_few": []}

    by_patient = (errors["ridge"] - errors["mtrl"]).groupby(patients).agg(["sum", "size"]).to_numpy()
    drawn = by_patient[np.random.default_rng(0).integers(len(by_patient), size=(4000, len(by_patient)))].sum(1)
    resampled = np.ptp(np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975]))
    ratio = np.ptp(found["ci"]) / resampled / np.sqrt(2)  # folds train on each other
    assert 1 < ratio < 1.25  # a percentile bootstrap is a little too narrow

    basis = f"split by group (patient), in 5 folds. The gains rest on {len(patients)} out-of-fold rows in 42 groups"
    assert basis in Path("out/report.html").read_text() and basis in result._repr_html_()
    assert result.model.metrics == polytask.load(result["models"][result["recommended"]]["run_dir"]).metrics
    again = polytask.compare(visits, resume="out", verbose=False)
    assert again.to_frame().equals(result.to_frame()) and len(result.to_frame()) == 3 * len(result["models"])


@pytest.mark.slow
def test_without_a_folder_nothing_is_left_and_the_model_predicts():
    frame = shop(200).rename(columns={"spend": "<b>spend"})
    result = polytask.compare(frame, ["<b>spend", "clicked"], folds=2, split={"test": 0}, **LINEAR)
    assert not list(Path().iterdir()) and len(result.model.predict(frame)) == 200
    assert result["disagreement"] is None and result["models"]["mtrl"]["run_dir"] is None
    for page in (result._repr_html_(), result.model._repr_html_()):
        assert "&lt;b&gt;spend" in page and "<b>" not in page and "95% interval" in page


@pytest.mark.parametrize(
    "settings",
    [{"folds": 0}, {"test_path": shop(50, 1)}, {"split": {"by": "group", "column": "city"}}],
    ids=["asked", "test file", "few groups"],
)
def test_where_folds_are_not_the_default(settings):
    result = polytask.compare(shop(200), ["spend", "clicked"], **LINEAR, **settings)
    assert result["split"]["folds"] == 0 and "on test rows" in result["answer"]
    assert ("too few groups" in result._repr_html_()) == ("split" in settings)


@pytest.mark.slow
def test_a_comparison_keeps_its_folds_when_its_command_is_repeated():
    first = polytask.compare(shop(200), ["spend", "clicked"], folds=0, run_dir="out", **LINEAR)
    assert polytask.compare(shop(200), ["spend", "clicked"], run_dir="out", **LINEAR) == first
    with pytest.raises(polytask.PolytaskError, match="folds was 0, not 2"):
        polytask.compare(shop(200), ["spend", "clicked"], folds=2, run_dir="out", **LINEAR)


@pytest.mark.slow
def test_on_noise_in_groups_no_model_wins():
    """Groups differ in their rates, so folds do. Pooled as they are, a cautious model's AUC is far below 0.5."""
    rng = np.random.default_rng(0)
    patient = np.arange(1200) // 30
    labels = {f"y{n}": rng.random(1200) < rng.beta(2, 4, 40)[patient] for n in range(8)}
    frame = pd.DataFrame(rng.normal(size=(1200, 4))).add_prefix("x").assign(patient=patient, **labels)
    settings = LINEAR | {"models": ["random_forest", "ridge"], "model.trees": 10}
    result = polytask.compare(frame, list(labels), split=BY_PATIENT, **settings)
    assert [model["overall"]["mean"] for model in result["models"].values()] == pytest.approx([0.5] * 3, abs=0.025)


@pytest.mark.parametrize(("verdict", "ending"), [("helps", "by more than chance."), ("unclear", "may be chance.")])
def test_a_sentence_says_when_the_test_rows_disagree(verdict, ending):
    runs = dict.fromkeys("ab", SimpleNamespace(on_test_rows=lambda _: {"verdict": verdict}))
    models = {"a": {"test_score": 0.7}, "b": {"test_score": 0.8}}
    sentence = conclusion._disagreement(models, runs, "a")
    assert "b scores higher than a (0.8000 against 0.7000)" in sentence and sentence.endswith(ending)
    assert conclusion._disagreement(models, runs, "b") is None


def test_a_model_that_was_never_scored_shows_its_tasks():
    model = quick_fit(shop(100), ["spend"], model="ridge")
    model.metrics = {}
    assert "<td>spend</td><td>regression</td>" in model._repr_html_()
