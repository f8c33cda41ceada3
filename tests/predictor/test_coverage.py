"""`predict(coverage=...)`."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from held_out import predicted_rows
from support import ROOT, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.predictor.conformal import Intervals, fit_residuals
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.tasks import Task

COVERAGES = (0.5, 0.8, 0.9, 0.95)
NUMBER = Schema(targets=(Task(name="y", kind="regression"),), numeric=6)
BY_TASK = NUMBER.replace(groups=("a", "b", "c"))
NOISE = {  # its deviation, from the inputs and the group; the prediction is column 0
    "even": lambda x, group: np.ones(len(x)),
    "prediction": lambda x, group: np.exp(0.7 * x[:, 0]),
    "column": lambda x, group: np.exp(0.7 * x[:, 1]),
    "both_ends": lambda x, group: 0.3 + np.abs(x[:, 1]),
    "task": lambda x, group: np.array([0.1, 1, 10])[group],
    "weights": lambda x, group: np.exp(0.7 * x[:, 1]),
}


def simulated(case, rows, seed):
    """With `weights`, large errors weigh more, so that an interval that ignored the weights would cover too little."""
    rng, schema = np.random.default_rng([seed, rows]), BY_TASK if case == "task" else NUMBER
    x, group = rng.normal(size=(rows, 6)), rng.integers(schema.group_count, size=rows)
    deviation = NOISE[case](x, group)
    noise = rng.normal(size=(rows, 1))
    weights = 1 + 2.0 * (np.abs(noise) > 1) if case == "weights" else None
    return schema, predicted_rows(schema, x[:, :1] + deviation[:, None] * noise, x[:, :1], x, group, weights), deviation


def reach(schema, residuals, rows, coverage=0.9):
    bounds = Intervals(schema, residuals, coverage).around(rows.predictions, rows.split.rows.inputs)["y"]
    return (bounds[".high"] - bounds[".low"]) / 2


def covered(schema, residuals, rows, coverage):
    is_inside = np.abs(rows.split.values - rows.predictions)[:, 0] <= reach(schema, residuals, rows, coverage)
    return np.average(is_inside, weights=rows.split.rows.weights[:, 0])


@pytest.mark.parametrize(("rows", "repeats"), [(60, 150), (1000, 15)])
@pytest.mark.parametrize("case", NOISE)
def test_on_average_the_coverage_is_the_one_asked_for(case, rows, repeats):
    found = []
    for seed in range(repeats):
        (schema, held_out, _), new = simulated(case, rows, seed), simulated(case, 900, seed)[1]
        residuals = fit_residuals(schema, held_out)
        found.append([covered(schema, residuals, new, coverage) for coverage in COVERAGES])
    np.testing.assert_allclose(np.mean(found, 0), COVERAGES, atol=0.02)


@pytest.mark.parametrize("case", ["even", "prediction", "column", "both_ends", "task"])
def test_the_width_follows_the_noise(case):
    (schema, held_out, _), (_, new, deviation) = simulated(case, 3000, 0), simulated(case, 1000, 0)
    found = reach(schema, fit_residuals(schema, held_out), new)
    assert np.abs(np.log(found / (1.645 * deviation))).mean() < 0.1


def test_without_anything_to_tell_rows_apart_it_is_plain_split_conformal():
    errors = np.random.default_rng(0).normal(size=(99, 1))
    rows = predicted_rows(NUMBER, errors, np.zeros((99, 1)))
    np.testing.assert_allclose(reach(NUMBER, fit_residuals(NUMBER, rows), rows), np.sort(np.abs(errors[:, 0]))[89])


def test_errors_that_only_tell_groups_of_rows_apart_give_one_width():
    rng, patient = np.random.default_rng(0), np.arange(1000) % 10
    errors = (rng.normal(size=10)[patient] + rng.normal(0, 0.1, 1000))[:, None]
    rows = predicted_rows(NUMBER, errors, np.zeros((1000, 1)), rng.normal(size=(10, 6))[patient])
    by_patient = Predicted(replace(rows.split, clusters=patient), rows.predictions)
    assert np.ptp(reach(NUMBER, fit_residuals(NUMBER, rows), rows)) > 1
    assert np.ptp(reach(NUMBER, fit_residuals(NUMBER, by_patient), rows)) == 0


def test_what_is_stored_does_not_grow_with_the_rows():
    schema, held_out, _ = simulated("column", 60_000, 0)
    residuals = fit_residuals(schema, held_out)
    assert sum(each.numel() for each in residuals.values()) < 1500
    assert covered(schema, residuals, simulated("column", 100_000, 0)[1], 0.999) == pytest.approx(0.999, abs=5e-4)


@pytest.mark.parametrize("errors", [[0.0] * 30, [0.0] * 29 + [1.0], [1.0] * 30, [1e200, np.inf, *range(28)], [2.0]])
def test_odd_errors_give_finite_intervals(errors):
    x = np.random.default_rng(0).normal(size=(len(errors), 6))
    rows = predicted_rows(BY_TASK, np.zeros((len(errors), 1)), np.array(errors)[:, None], x, np.arange(len(x)) % 3)
    new = simulated("task", 50, 0)[1]
    assert np.isfinite(reach(BY_TASK, fit_residuals(BY_TASK, rows), new, 0.5)).all()


def noisy_table(rows, seed):
    """The noise depends on `site` and `wind`, which do not move the mean."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "wind": rng.normal(50, 10, rows)})
    frame["site"] = rng.choice(["quiet", "calm", "loud"], rows)
    deviation = np.exp((frame.wind - 50) / 20) * np.where(frame.site == "loud", 4, 1)
    return frame.assign(y=1000 + 10 * frame.x + deviation * rng.normal(size=rows)), deviation


RUNS = {
    "ridge": {"model": "ridge"},
    "lightgbm": {"model": "lightgbm"},
    "network": {"model": "shared_bottom", "epochs": 8},
    "task_column": {"model": "ridge", "task_column": "site"},
    "refit": {"model": "ridge", "refit": True},
    "refit_with_files": {
        "model": "ridge",
        "refit": True,
        "split": {},
        "val_path": noisy_table(2000, 2)[0],
        "unlabelled_path": noisy_table(2000, 3)[0].drop(columns="y"),
    },
}


@pytest.mark.parametrize("run", RUNS)
def test_a_run_stores_intervals_that_widen_with_the_noise(run):
    new, deviation = noisy_table(5000, 1)
    found = quick_fit(noisy_table(5000, 0)[0], "y", **{"split": {"val": 0.3}} | RUNS[run]).predict(new, coverage=0.9)
    assert list(found) == ["y", "y.low", "y.high"]
    assert new.y.between(found["y.low"], found["y.high"]).mean() == pytest.approx(0.9, abs=0.025)
    assert np.corrcoef(np.log(found["y.high"] - found["y.low"]), np.log(deviation))[0, 1] > 0.9


def test_streamed_rows_that_are_refitted_still_get_intervals():
    new = noisy_table(3000, 1)[0]
    model = quick_fit(noisy_table(3000, 0)[0], "y", model="shared_bottom", streaming=True, refit=True)
    found = model.predict(new, coverage=0.9)
    assert new.y.between(found["y.low"], found["y.high"]).mean() > 0.86


def test_the_command_a_saved_copy_and_a_single_row_agree(shop_run, cli):
    model, frame = polytask.load(shop_run), shop(40, 1)
    model.save("saved")
    frame.to_csv("new.csv", index=False)
    found = model.predict(frame, coverage=0.8)
    assert [name for name in found if name not in model.predict(frame)] == ["spend.low", "spend.high"]
    assert cli("predict", "saved", "new.csv", "-o", "out.parquet", "--coverage", "0.8")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), found)
    pd.testing.assert_frame_equal(model.predict(frame[7:8], coverage=0.8), found[7:8])
    assert list(model.predict([], coverage=0.8)) == list(found)


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.1, float("nan"), "0.9", True])
def test_a_coverage_must_be_a_share(shop_run, coverage):
    with pytest.raises(PolytaskError, match="between 0 and 1"):
        polytask.load(shop_run).predict(shop(5), coverage=coverage)


def test_a_coverage_too_high_for_the_rows_names_one_that_works(shop_run, cli, tmp_path):
    status, _, error = cli("predict", shop_run, shop_run.parent / "shop.csv", "-o", "out.csv", "--coverage", "0.999")
    assert status and "needs 999 held-out rows" in error and not (tmp_path / "out.csv").exists()
    highest = float(error.split("at most ")[1].split(",")[0])
    assert polytask.load(shop_run).predict(shop(5), coverage=highest)["spend.low"].notna().all()


def test_models_without_numbers_or_residuals_are_refused():
    with pytest.raises(PolytaskError, match="around numbers, and 'clicked' is binary"):
        quick_fit(shop(), "clicked", model="ridge").predict(shop(5), coverage=0.9)
    older = polytask.load(shutil.copytree(ROOT / "tests/stored/2-network", "older"))
    for model in (older, quick_fit(shop(), "spend", model="ridge", split={"val": 0})):
        with pytest.raises(PolytaskError, match="none stored for 'spend'. Train again"):
            model.predict(shop(5), coverage=0.9)


def test_names_that_collide_are_refused_only_with_a_coverage():
    frame = shop().assign(**{"spend.low": lambda rows: rows.spend - 50})
    model = quick_fit(frame, ["spend", "spend.low"], model="ridge")
    assert list(model.predict(frame)) == ["spend", "spend.low"]
    with pytest.raises(PolytaskError, match="Two outputs called 'spend.low'"):
        model.predict(frame, coverage=0.9)
    with pytest.raises(PolytaskError, match="A kept column"):
        quick_fit(shop(), "spend", model="ridge").predict(frame, keep="spend.low", coverage=0.9)
