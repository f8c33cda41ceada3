"""`folds=K` from end to end. Which rows a fold gets is tested in tests/tables/test_fold_rows.py."""

import json
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from killing import signalled
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score
from support import EVERY_KIND, ROOT, assert_export_matches, quick_fit, shop

import polytask
from polytask import PolytaskError

WORDS = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "logger=csv", "folds=2"]


def fold_models(run="run", prefix=""):
    return [polytask.load(each) for each in sorted(Path(run, "folds").glob(f"{prefix}[0-9]"))]


def assert_is_mean_of(members, model, rows, columns):
    expected = np.mean([each.predict(rows)[columns] for each in members], 0)
    np.testing.assert_allclose(model.predict(rows)[columns], expected, rtol=1e-5, atol=1e-7)


@pytest.mark.slow
def test_each_row_is_predicted_by_its_fold_and_the_model_is_their_mean():
    frame = shop(300)
    model = quick_fit(frame, tasks=EVERY_KIND, folds=3, run_dir="run", model={"name": "shared_bottom"})
    cv, test = (pd.read_parquet(f"run/predictions/{name}.parquet") for name in ("cv", "test"))
    assert sorted([*cv._row, *test._row]) == list(range(300)) and cv._fold.value_counts().tolist() == [85] * 3
    folds = fold_models()
    for number, fold in enumerate(folds, 1):
        own = cv[cv._fold == number]
        np.testing.assert_allclose(own.spend, fold.predict(frame.iloc[own._row]).spend, rtol=1e-5)
        stopped_on = pd.read_parquet(f"run/folds/{number}/predictions/val.parquet")._row
        trained_on = frame.drop([*own._row, *stopped_on, *test._row])
        assert len(trained_on) == 300 - len(own) - len(stopped_on) - len(test)
        assert fold.schema.feature("income").center in [
            trained_on.income.quantile(0.5, side) for side in ("lower", "higher")
        ]
        assert fold.schema.targets[1].mean == pytest.approx(trained_on.spend.mean())
        assert model.metrics["folds"][number - 1]["tasks"]["spend"]["r2"] == pytest.approx(
            r2_score(own["spend.label"], own.spend)
        )
    assert model.metrics["cv"].keys() == model.metrics["test"].keys()
    assert model.metrics["cv"]["clicked"]["auc"] == pytest.approx(roc_auc_score(cv["clicked.label"], cv.clicked))
    assert model.metrics["intervals"]["cv"]["spend"]["r2"][0] < model.metrics["cv"]["spend"]["r2"]
    new = shop(30, 1).assign(city=["Lagos", "Oslo"] * 15)
    assert_is_mean_of(folds, polytask.load("run"), new, ["clicked", "spend", "tier.low", "bought"])
    with pytest.warns(polytask.DataWarning, match=r"city: 15\b"):  # not once for each fold
        model.predict(new)
    assert_export_matches(model, new)
    assert "Learning curves" in Path("run/report.html").read_text()


@pytest.mark.slow
def test_the_test_rows_are_those_of_a_run_without_folds():
    for folds in (0, 2):
        quick_fit(shop(200), ["spend"], model="ridge", folds=folds, run_dir=f"run{folds}")
    plain, folded = (pd.read_parquet(f"run{folds}/predictions/test.parquet")._row for folds in (0, 2))
    assert plain.tolist() == folded.tolist()


@pytest.mark.slow
def test_a_folds_labels_do_not_reach_its_own_predictions():
    frame = shop(200)
    quick_fit(frame, ["spend"], drop=["clicked", "bought"], folds=2, run_dir="run")
    before = pd.read_parquet("run/predictions/cv.parquet").query("_fold == 1")
    frame.loc[before._row, "spend"] *= -3
    quick_fit(frame, ["spend"], drop=["clicked", "bought"], folds=2, run_dir="other")
    assert pd.read_parquet("other/predictions/cv.parquet").query("_fold == 1").spend.tolist() == before.spend.tolist()


@pytest.mark.slow
def test_on_noise_the_folds_report_chance():
    rng = np.random.default_rng(0)
    labels = {f"y{n}": rng.integers(2, size=300) for n in range(12)}
    frame = pd.DataFrame(rng.normal(size=(300, 10))).add_prefix("x").assign(**labels)
    summary = quick_fit(frame, list(labels), model="lightgbm", folds=3).metrics["summary"]
    assert abs(summary["cv"]["score"] - 0.5) < 0.03  # 2.8 standard errors of a mean of 12 AUCs on 255 rows


def test_under_a_time_split_the_saved_members_have_seen_the_latest_rows():
    day = np.arange(600)
    x = np.random.default_rng(0).normal(size=600)
    late = day >= 430  # within the last block before the test rows
    frame = pd.DataFrame({"day": day, "x": x, "late": late, "y": x + 10 * late})
    split = {"by": "time", "column": "day"}
    model = quick_fit(frame, ["y"], model="ridge", drop=["day"], split=split, folds=4, run_dir="run")
    assert model.metrics["test"]["y"]["rmse"] < 0.5 < 3 < model.metrics["cv"]["y"]["rmse"]
    assert_is_mean_of(fold_models(prefix="member-"), model, frame[-5:], ["y"])


@pytest.mark.parametrize("name", ["ple", "ridge", "lightgbm", "random_forest", "single_task", "mtrl", "mtgp"])
@pytest.mark.slow(but=["ple", "ridge", "lightgbm"])
def test_a_label_that_a_fold_lacks_is_null_there(name):
    frame = shop(120).assign(rare=lambda rows: rows.index == 7, scarce=lambda rows: rows.spend.where(rows.index < 3))
    frame["at"] = frame.index // 10
    settings = {"split": {"by": "group", "column": "at", "test": 0}, "folds": 3, "drop": ["spend"]}
    model = quick_fit(frame, ["clicked", "rare", "scarce"], model=name, **settings)
    found = [fold["tasks"]["rare"]["auc"] for fold in model.metrics["folds"]]
    # Two folds have no case to be scored on, and the third had none to learn from.
    assert found == [None] * 3 and np.isfinite(model.predict(frame)[["rare", "scarce"]]).all(axis=None)


@pytest.mark.slow
def test_a_task_is_the_mean_of_the_folds_that_know_it():
    frame = shop(240).assign(at=lambda rows: rows.index // 20)
    frame.loc[frame["at"] == 3, "city"] = "Lagos"
    split = {"by": "group", "column": "at", "test": 0, "val": 0}
    model = quick_fit(frame, ["spend"], task_column="city", model="shared_ridge", split=split, folds=3, run_dir="run")
    knowing = [each for each in fold_models() if "Lagos" in each.schema.groups]
    assert len(knowing) == 2 and model.metrics["cv"]["Lagos"]["r2"] is None
    assert_is_mean_of(knowing, model, frame[frame.city == "Lagos"], ["spend"])
    assert_is_mean_of(fold_models(), model, frame[:9].assign(city=["Oslo", "Paris", "Zürich"] * 3), ["spend"])
    assert_export_matches(model, frame)


@pytest.mark.parametrize(
    "settings",
    [
        {"refit": True, "tune_thresholds": True, "importance": True, "calibrate": True},
        {"val_path": shop(60, 5), "test_path": shop(60, 6), "unlabelled_path": shop(60, 7)},
        {"split": {"val": 0, "test": 0}, "tune_thresholds": True},
        {"strategy": {"name": "ensemble", "members": 2}},
        {"strategy": {"name": "bagging", "members": 2, "feature_fraction": 0.5}},
        {"strategy": "finetune"},
        {"strategy": "alternating"},
        {"strategy": "ewc"},
        {"strategy": "pretrain"},
        {"strategy": "self_training", "unlabelled_path": shop(60, 7)},
        {"strategy": "domain_adaptation", "target_path": shop(60, 7)},
        {"trainer": {"strategy": "ddp", "devices": 2}},
    ],
    ids=lambda settings: str(settings.get("strategy") or next(iter(settings))),
)
@pytest.mark.slow(but=["refit", "val_path", "split"])
def test_with_other_features(settings):
    model = quick_fit(shop(300), ["clicked", "spend"], epochs=1, folds=2, run_dir="run", **settings)
    cv = pd.read_parquet("run/predictions/cv.parquet")
    assert cv._row.is_unique and model.metrics["cv"]["spend"]["rows"] == len(cv) >= 255
    assert_is_mean_of(fold_models(), model, shop(9, 1), ["spend"])
    assert bool(model.thresholds) == ("tune_thresholds" in settings)
    assert ("importance" in model.metrics) == ("importance" in settings)


@pytest.mark.slow
def test_folds_of_a_transfer_start_from_its_source(shop_run):
    strategy = {"name": "transfer", "source": str(shop_run)}
    frame = shop(200, 3).assign(big=lambda rows: rows.spend > 400)
    model = quick_fit(frame, ["big"], strategy=strategy, folds=2, calibrate=False, run_dir="run")
    assert_is_mean_of(fold_models(), model, frame[:9], ["big"])


@pytest.mark.slow
def test_it_resumes_where_it_stopped_and_trains_on(cli):
    shop(200).to_csv("shop.csv", index=False)
    words = [*WORDS, "trainer.max_epochs=3", "data.batch_size=16"]
    status, output = signalled([*words, "hydra.run.dir=run"], signal.SIGTERM, step=20)
    assert status == 128 + signal.SIGTERM and "polytask train resume=run" in output
    first = Path("run/folds/1/model/model.json").stat().st_mtime_ns
    assert "already holds a run" in cli("train", *words, "hydra.run.dir=run")[2]
    assert cli("train", "resume=run")[0] == 0 and Path("run/folds/1/model/model.json").stat().st_mtime_ns == first
    assert cli("train", *words, "hydra.run.dir=whole")[0] == 0
    assert polytask.load("run").metrics["cv"] == polytask.load("whole").metrics["cv"]
    assert cli("train", "resume=run", "trainer.max_epochs=4")[0] == 0
    assert polytask.load("run").metrics["train"]["epochs"] == 8


@pytest.mark.slow
def test_side_by_side_gives_the_same_model(cli):
    shop(200).to_csv("shop.csv", index=False)
    side_by_side = ["hydra/launcher=parallel", "hydra.launcher.n_jobs=2"]
    status, output, error = cli("train", *WORDS, "model=ridge", *side_by_side, "hydra.run.dir=run")
    assert status == 0 and "2/2" in output and Path("run/folds/2/train.log").exists(), error
    in_turn = quick_fit("shop.csv", ["clicked", "spend"], model="ridge", folds=2)
    assert polytask.load("run").metrics["summary"]["cv"]["score"] == pytest.approx(
        in_turn.metrics["summary"]["cv"]["score"]
    )
    status, _, error = cli("train", *WORDS, "model=lspc", *side_by_side, "hydra.launcher.n_jobs=1")
    assert status == 2 and "lspc predicts classes" in error


@pytest.mark.slow
def test_a_sweep_ranks_by_the_folds(cli):
    shop(200).to_csv("shop.csv", index=False)
    assert cli("train", "-m", *WORDS, "model=ridge,lightgbm", "hydra.sweep.dir=sweep")[0] == 0
    for row in pd.read_csv("sweep/sweep.csv").itertuples():
        metrics = json.loads(Path(f"sweep/{row.run}/metrics.json").read_text())
        assert row.val_score == pytest.approx(metrics["summary"]["cv"]["score"])


def test_a_warning_about_the_table_is_given_once():
    with warnings.catch_warnings(record=True, action="always") as found:
        quick_fit(shop(200).assign(copy=lambda rows: rows.spend), ["spend"], model="ridge", folds=2)
    assert sum("gives 'spend' away" in str(each.message) for each in found) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 1}, "Use 2 or more"),
        ({"folds": 1000}, "folds=1000 is not valid"),
        ({"folds": 5, "split": {"by": "group", "column": "city"}}, "only 3 groups in column 'city'"),
        ({"folds": 3, "split": {"by": "time", "column": "signup", "gap": "30w"}}, "shorter data.split.gap"),
        ({"folds": 3, "split": {"by": "time", "column": "signup", "val_start": "2024-01-01"}}, "its own validation"),
        ({"folds": 3, "streaming": True}, "in memory"),
        ({"folds": 3, "strategy": "maml", "task_column": "city"}, "held-out tasks"),
    ],
)
def test_refused_before_training(settings, message):
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(200), ["spend"], run_dir="run", **settings)
    assert not Path("run/folds").exists()


def test_ids_on_both_sides_of_a_fold_get_the_warning_without_test_rows():
    with pytest.warns(polytask.DataWarning, match="'patient' looks like an id.* rows of a fold"):
        quick_fit(ROOT / "examples" / "visits.csv", ["motor"], model="ridge", folds=2, split={"test": 0})


@pytest.mark.slow
def test_under_a_time_split_the_share_of_new_ids_is_reported():
    frame = shop(200).assign(day=range(200), user=lambda rows: rows.day.where(rows.day >= 185, rows.day % 20))
    model = quick_fit(frame, ["clicked"], model="ridge", folds=2, group="user", split={"by": "time", "column": "day"})
    assert model.metrics["unseen_ids"] == {"user": 0.5}


@pytest.mark.slow
def test_intervals_contributions_and_calibration_of_the_average():
    frame = shop(600)
    model = quick_fit(frame, ["clicked", "spend"], model="ridge", drop=["bought"], folds=3, calibrate=True)
    new = shop(2000, 1)
    predicted, parts = model.predict(new, coverage=0.8), model.explain(new[:20])
    assert new.spend.between(predicted["spend.low"], predicted["spend.high"]).mean() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(parts["spend"].sum(axis=1), predicted.spend[:20], rtol=1e-6)
    np.testing.assert_allclose(expit(parts["clicked"].sum(axis=1)), predicted.clicked[:20], rtol=1e-6)
    slope = np.diff(model.predict(new[:1].loc[[0, 0]].assign(visits=[0, 1])).spend)
    np.testing.assert_allclose(np.diff(parts["spend"].visits), slope * np.diff(new.visits[:20]), atol=1e-3)
    assert_export_matches(model, new[:20])
