"""`model=auto` from end to end. Its weights and its use of time are tested in test_auto_parts.py."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from killing import signalled
from sklearn.metrics import r2_score
from support import EVERY_KIND, assert_export_matches, quick_fit, shop

import polytask
from polytask import PolytaskError
from polytask.learners.solved.models.forests import ExtraTrees
from polytask.report.blend import member_rows

WORDS = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "logger=csv", "model=auto", "folds=2"]
QUICK = ("extra_trees", "ridge")


def auto(frame, targets=(), portfolio=QUICK, seconds=600, **settings):
    return quick_fit(frame, targets, model={"name": "auto", "portfolio": portfolio, "seconds": seconds}, **settings)


@pytest.mark.parametrize(("refit", "saved"), [(None, ["all"]), (False, [1, 2])], ids=["refit", "folds"])
@pytest.mark.slow(but=["refit", "folds"])
def test_the_model_is_the_weighted_mean_of_its_members_and_does_what_any_model_does(refit, saved):
    frame, new = shop(400).assign(w=lambda rows: 1 + rows.visits % 3), shop(20, 1)
    frame.loc[::5, "spend"], new.loc[::3, "income"] = np.nan, np.nan
    portfolio = (*QUICK, "lightgbm", "shared_bottom")
    tasks = [{"name": "clicked", "weight": "w"}, *EVERY_KIND[1:]]
    auto(frame, tasks=tasks, portfolio=portfolio, folds=2, calibrate=False, refit=refit, run_dir="run")
    model = polytask.load("run")
    members = model.metrics["blend"]["members"]
    assert tuple(members) == portfolio
    for target, column in {"clicked": "clicked", "spend": "spend", "tier": "tier.low", "bought": "bought"}.items():
        assert sum(each["weights"][target] for each in members.values()) == pytest.approx(1)
        expected = sum(
            each["weights"][target] / len(saved) * polytask.load(f"run/folds/{name}-{fold}").predict(new)[column]
            for name, each in members.items()
            for fold in saved
            if each["weights"][target]
        )
        np.testing.assert_allclose(model.predict(new)[column], expected, rtol=1e-5)
    assert len(model.module.members) == len(saved) * sum(any(each["weights"].values()) for each in members.values())

    cv = pd.read_parquet("run/predictions/cv.parquet").dropna(subset="spend.label")
    assert model.metrics["cv"]["spend"]["r2"] == pytest.approx(r2_score(cv["spend.label"], cv.spend))
    assert model.metrics["blend"]["score"] == pytest.approx(model.metrics["summary"]["cv"]["weighted_score"])
    assert model.predict(new, coverage=0.8).shape[1] == model.predict(new).shape[1] + 2
    assert_export_matches(model, new)
    report = Path("run/report.html").read_text()
    assert "Members of the blend" in report and "from those that share" in report
    assert "ridge, the best model that shares nothing" in report
    assert not Path("run/folds/.prepared").exists()


@pytest.mark.slow
def test_on_noise_it_reports_chance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 30))).add_prefix("c")
    model = auto(frame, list(frame.columns[:12]), portfolio=(*QUICK, "lightgbm"), folds=3, split={"test": 0})
    assert model.metrics["summary"]["cv"]["score"] < 0.005


@pytest.mark.parametrize(
    "settings",
    [
        {"split": {"by": "time", "column": "signup"}, "calibrate": True},
        {"task_column": "city", "tune_thresholds": True},
        {"split": {"by": "group", "column": "signup"}},
    ],
    ids=["time", "task column", "group"],
)
@pytest.mark.slow(but=["time", "task column"])
def test_it_learns_under_every_split(settings):
    model = auto(shop(500), ["clicked", "spend"], folds=2, **settings)
    assert model.metrics["summary"]["test"]["score"] > 0.65 and not model.metrics["blend"]["left_out"]


@pytest.mark.parametrize(("split", "runs"), [({}, ["10", "all"]), ({"by": "time", "column": "signup"}, ["5", "all"])])
@pytest.mark.slow
def test_a_large_table_has_one_holdout(monkeypatch, split, runs):
    monkeypatch.setattr("polytask.learners.blend.learner.HOLDOUT_FROM", 500)
    model = auto(shop(900), ["clicked", "spend"], run_dir="run", calibrate=True, split=split)
    assert sorted(each.name.removeprefix("ridge-") for each in Path("run/folds").glob("ridge-*")) == runs
    assert "cv" not in model.metrics and model.metrics["summary"]["test"]["score"] > 0.75
    stopped_on = pd.read_parquet(f"run/folds/ridge-{runs[0]}/predictions/val.parquet")._row
    assert not set(stopped_on) & set(pd.read_parquet("run/predictions/val.parquet")._row)


@pytest.mark.slow
def test_a_member_that_cannot_train_is_left_out_with_a_note(cli, monkeypatch):
    shop(200).to_csv("shop.csv", index=False)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    status, output, _ = cli("train", *WORDS, "model.portfolio=[lightgbm,ridge]")
    assert status == 0 and "lightgbm was left out. This model needs lightgbm" in " ".join(output.split())
    status, _, error = cli("train", *WORDS, "model.portfolio=[lightgbm]")
    assert status == 2 and "None of the models could be trained" in error


def test_without_any_time_there_is_still_a_model():
    blend = auto(shop(200), ["clicked", "spend"], portfolio=(), seconds=0.01, folds=2).metrics["blend"]
    assert len(blend["members"]) == 1 and "model.seconds" in blend["left_out"]["lightgbm"]


@pytest.mark.slow
def test_it_resumes_and_keeps_what_has_finished(cli):
    shop(200).to_csv("shop.csv", index=False)
    words = [*WORDS, "model.portfolio=[ridge,ple]", "trainer.max_epochs=3", "data.batch_size=16"]
    status, output = signalled([*words, "hydra.run.dir=run"], signal.SIGTERM, step=8)
    assert status == 128 + signal.SIGTERM and "polytask train resume=run" in output
    first = Path("run/folds/ridge-1/model/model.json").stat().st_mtime_ns
    assert cli("train", "resume=run")[0] == 0 and cli("train", *words, "hydra.run.dir=whole")[0] == 0
    assert Path("run/folds/ridge-1/model/model.json").stat().st_mtime_ns == first
    assert polytask.load("run").metrics["cv"] == polytask.load("whole").metrics["cv"]
    assert not Path("run/clock.json").exists() and cli("train", "resume=run", "trainer.max_epochs=4")[0] == 0
    assert polytask.load("run").metrics["train"]["best_epochs"].keys() >= {"ple-1/joint", "ple-2/joint"}
    assert [polytask.load(f"run/folds/ple-{fold}").metrics["train"]["epochs"] for fold in (1, 2)] == [4, 4]


@pytest.mark.parametrize("launcher", [None, "parallel"])
@pytest.mark.slow
def test_side_by_side_gives_the_same_model(monkeypatch, launcher):
    frame = shop(200)
    in_turn = auto(frame, ["clicked", "spend"], folds=2)
    if not launcher:
        monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
        monkeypatch.setattr("polytask.learners.base.SolvingFitter", None)  # so nothing can train in this process
    given = {"hydra/launcher": launcher, "hydra.launcher.n_jobs": 2} if launcher else {}
    found = auto(frame, ["clicked", "spend"], portfolio=(*QUICK, "esmm"), folds=2, **given)
    assert "needs a funnel" in found.metrics["blend"]["left_out"]["esmm"]
    pd.testing.assert_frame_equal(found.predict(frame), in_turn.predict(frame))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"portfolio": ["rigde"]}, "Did you mean 'ridge'"),
        ({"portfolio": ["auto"]}, "Unknown model 'auto' in model.portfolio"),
        ({"seconds": 0}, "model.seconds"),
        ({"strategy": "bagging"}, "does not take strategy=bagging"),
        ({"importance": True}, "call `importance`"),
        ({"streaming": True}, "does not take data.streaming"),
        ({"weighting": "dwa"}, "is for neural models"),
        ({"split": {"by": "group", "column": "city"}}, "Use fewer folds"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(PolytaskError, match=message):
        auto(shop(100), ["clicked", "spend"], run_dir="run", **settings)
    assert not list(Path().glob("run/folds/*"))


def test_a_task_that_no_member_takes_is_refused_before_training():
    with pytest.raises(PolytaskError, match="could be trained for 'spend'. Add a network"):
        auto(shop(100), tasks=["clicked", {"name": "spend", "kind": "quantile"}], run_dir="run")
    assert not Path("run/folds").exists()


@pytest.mark.slow
def test_a_member_goes_without_the_one_task_that_it_cannot_fit():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 8))).add_prefix("x")
    frame = frame.assign(claims=rng.poisson(np.exp(frame.x0)), total=frame.sum(axis=1).where(frame.index % 9 > 0))
    tasks = [{"name": "claims", "kind": "count"}, "total"]
    model = auto(frame, tasks=tasks, portfolio=("ridge", "extra_trees", "lspc"), folds=2, run_dir="run")
    blend, new = model.metrics["blend"], frame[:9]
    ridge = blend["members"]["ridge"]
    assert (
        ridge["tasks_left_out"] == ["claims"] and ridge["weights"]["claims"] == 0 and ridge["scores"]["claims"] is None
    )
    assert next(row for row in member_rows(model.metrics["blend"]) if row[0] == "ridge")[2] == "-"
    assert model.metrics["test"]["total"]["r2"] > 0.98 > blend["members"]["extra_trees"]["scores"]["total"]
    assert model.metrics["cv"]["claims"]["rows"] == 255 and "predicts classes" in blend["left_out"]["lspc"]
    trees = polytask.load("run/folds/extra_trees-all").predict(new)
    np.testing.assert_allclose(model.predict(new).claims, trees.claims, rtol=1e-5)
    assert list(polytask.load("run/folds/ridge-1").predict(new)) == ["total"]
    assert "ridge is not for" in Path("run/report.html").read_text()
    assert_export_matches(model, new)


@pytest.mark.slow
def test_its_networks_take_the_settings_of_networks_and_the_others_go_without():
    chosen = {"weighting": "uncertainty", "gradients": "pcgrad", "scheduler": "cosine"}
    portfolio = ("ridge", "shared_bottom")
    model = auto(shop(120), ["clicked", "spend"], portfolio, folds=2, epochs=1, run_dir="run", **chosen)
    assert tuple(model.metrics["blend"]["members"]) == portfolio
    for member, expected in (("shared_bottom", chosen.values()), ("ridge", ("fixed", "sum", "none"))):
        settings = json.loads(Path(f"run/folds/{member}-1/run.json").read_text())["settings"]
        assert [settings[key]["name"] for key in chosen] == list(expected)


@pytest.mark.slow
def test_the_default_portfolio_trains_and_is_as_good_as_its_best_member():
    model = auto(shop(400), ["clicked", "spend", "tier"], portfolio=(), folds=2, epochs=10)
    blend = model.metrics["blend"]
    assert list(blend["members"]) == ["extra_trees", "ridge", "kernel_ridge", "lightgbm", "shared_bottom"]
    assert not blend["left_out"] and model.metrics["summary"]["test"]["score"] > 0.75
    assert blend["score"] > max(member["score"] for member in blend["members"].values()) - 0.01


@pytest.mark.parametrize("split", [{}, {"by": "time", "column": "signup"}], ids=["random", "time"])
def test_a_saved_member_has_trained_on_every_row_for_as_long_as_its_folds_did(split):
    frame, settings = shop(300), {"split": split, "calibrate": False}
    model = auto(frame, ["spend"], ("lightgbm",), run_dir="run", **settings)
    rounds = model.metrics["train"]["best_epochs"]
    (refitted,) = rounds.pop("lightgbm-all/refit-joint")
    assert len(rounds) == (3 if split else 5) and refitted == round(np.mean(list(rounds.values())))
    trained_on = frame.drop(pd.read_parquet("run/predictions/test.parquet")._row)
    assert model.schema.targets[0].mean == pytest.approx(trained_on.spend.mean())
    apart = model.metrics["blend"]["apart"]
    assert apart["member"] == "lightgbm" and apart["test"]["spend"] == pytest.approx(
        model.metrics["test"]["spend"]["r2"]
    )


@pytest.mark.slow
def test_members_follow_the_labels_and_one_that_adds_nothing_stops_after_a_fold():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3600, 4))).add_prefix("x")
    frame = frame.assign(total=frame.sum(axis=1) + rng.normal(size=3600) / 10)
    blend = auto(frame, "total", portfolio=(), seconds=59, run_dir="run").metrics["blend"]
    assert "as good without it" in blend["left_out"]["lightgbm"] and blend["members"]["ridge"]["weights"]["total"] > 0.9
    assert [run.name for run in Path("run/folds").glob("lightgbm-*")] == ["lightgbm-1"]

    frame = frame[:200].assign(visits=rng.poisson(2, 200), sales=rng.lognormal(0, 1.5, 200))
    tasks = ["total", "sales", {"name": "visits", "kind": "count"}]
    members = auto(frame, tasks=tasks, portfolio=(), seconds=59, folds=2).metrics["blend"]["members"]
    assert members["glm"]["tasks_left_out"] == ["total", "sales"]
    assert members["root_lightgbm"]["tasks_left_out"] == ["total", "visits"]


def test_a_member_whose_refit_fails_gives_its_weight_to_the_others(monkeypatch):
    solve = ExtraTrees.solve
    monkeypatch.setattr(ExtraTrees, "solve", lambda self, problem: 1 / 0 if problem.rounds else solve(self, problem))
    frame = shop(200).assign(spend=lambda rows: (rows.visits - 10) ** 2)
    blend = auto(frame, "spend", seconds=50, folds=2).metrics["blend"]
    assert (
        "ZeroDivisionError" in blend["left_out"]["extra_trees"] and blend["members"]["ridge"]["weights"]["spend"] == 1
    )


@pytest.mark.slow
def test_a_higher_epoch_limit_refits_the_members_for_their_new_length():
    auto(shop(200), "spend", ("shared_bottom",), folds=2, epochs=1, run_dir="run")
    epochs = quick_fit(shop(200), epochs=6, resume="run").metrics["train"]["best_epochs"]
    (refitted,) = epochs.pop("shared_bottom-all/refit-joint")
    assert 1 < refitted == round(np.mean(list(epochs.values())))


def test_a_task_that_no_fold_could_learn_gets_its_trees_in_the_refit():
    frame = shop(600).assign(day=np.arange(600) * 1.5)[["day", "visits", "member", "spend"]]
    frame["late"] = (2 * frame.visits).where((frame.member == "no") | (frame.index > 510))
    split = {"by": "time", "column": "day", "test": 0}
    model = auto(frame, ["spend", "late"], ("lightgbm",), task_column="member", split=split)
    assert model.evaluate(frame)["tasks"]["yes.late"]["r2"] > 0.9


@pytest.mark.parametrize("split", [{}, {"by": "time", "column": "signup"}], ids=["random", "time"])
def test_a_validation_frame_stops_a_single_model_from_refitting_and_not_a_blend(split):
    given = {"val_path": shop(60, 1), "split": split}
    assert list(quick_fit(shop(200), "spend", model="ridge", **given).metrics["train"]["best_epochs"]) == ["joint"]
    assert (
        "ridge-all/refit-joint"
        in auto(shop(200), "spend", ("ridge",), folds=2, **given).metrics["train"]["best_epochs"]
    )
