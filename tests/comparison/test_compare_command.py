import json
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from killing import signalled
from sklearn.metrics import r2_score, roc_auc_score
from support import real_data, shop

import polytask
from polytask.comparison.models import entries_for, settings_for
from polytask.config.app import ConfigLocation
from polytask.config.composing import typed

COMMON = ["logger=csv", "hydra.run.dir=out", "folds=0"]
SHOP = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "trainer.max_epochs=2", *COMMON]


@pytest.fixture(autouse=True)
def table(isolated):
    shop(300).to_csv("shop.csv", index=False)


@pytest.fixture
def no_trees(monkeypatch):
    """Spares a test the runs of LightGBM, which every comparison adds."""
    monkeypatch.setattr("polytask.comparison.models.TREES", "not_installed")


def result():
    return json.loads(Path("out/compare.json").read_text())


def written():
    return {path.parts[2]: path.stat().st_mtime_ns for path in Path("out").glob("runs/*/model/model.json")}


def generated(**labels):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(2000, 8))).add_prefix("x")
    x.assign(**{name: make(x) + rng.normal(0, 0.2, 2000) for name, make in labels.items()}).to_csv(
        "rows.csv", index=False
    )
    return ["data=table", "data.path=rows.csv", f"data.targets=[{','.join(labels)}]", *COMMON]


@pytest.mark.slow
def test_the_figures_are_those_of_the_runs(cli):
    status, output, error = cli("compare", *SHOP, "models=[mmoe,mtrl]", "seeds=2", "model.experts=3", "weighting=dwa")
    found = result()
    models = found["models"]
    assert status == 0 and found["format"] == 1, error
    baselines = {"single_task": "single_task", "ridge": "ridge", "mmoe": "single_task", "mtrl": "ridge"}
    assert {name: each["baseline"] for name, each in models.items()} == baselines | {"lightgbm": "single_task"}
    runs = {name: [polytask.load(run).metrics for run in each["runs"]] for name, each in models.items()}
    assert found["recommended"] == max(runs, key=lambda name: sum(m["summary"]["val"]["score"] for m in runs[name]))
    assert found["answer"] in output and Path(models[found["recommended"]]["run_dir"]).name in output
    for name, model in models.items():
        changes = []
        for task, metric, sign in (("clicked", "auc", 1), ("spend", "mse", -1)):
            ours, theirs = (np.mean([m["test"][task][metric] for m in runs[n]]) for n in (name, model["baseline"]))
            each = model["tasks"][task]
            assert (each["mean"], each["gain"]) == pytest.approx((ours, sign * (ours - theirs)), rel=1e-5, abs=1e-6)
            assert each["metric"] == metric and each["ci"][0] <= each["gain"] <= each["ci"][1]
            changes.append(each["gain"] / theirs)
        assert model["delta_m"] == pytest.approx(np.mean(changes), abs=1e-6) and model["parameters"] > 0
    settings = json.loads(Path(models["mmoe"]["run_dir"], "run.json").read_text())["settings"]
    assert (settings["model"]["experts"], settings["weighting"]["name"]) == (3, "dwa")


@pytest.mark.slow
def test_sharing_helps_a_small_task_beside_a_related_rich_one(cli, no_trees):
    words = generated(
        rich=lambda x: np.sin(2 * x.x0 + x.x1), small=lambda x: np.sin(2 * x.x0 + x.x1).where(x.index < 250)
    )
    words += ["encoder.smooth=false", "model.dropout=0", "model.activation=relu"]  # or 250 labels nearly suffice
    assert cli("compare", *words, "models=[shared_bottom]", "trainer.max_epochs=15", "optimizer.lr=0.01")[0] == 0
    assert result()["models"]["shared_bottom"]["tasks"]["small"]["verdict"] == "helps"


@pytest.mark.slow
def test_a_narrow_trunk_hurts_unrelated_tasks_and_each_groups_command_trains_that_group(cli, no_trees):
    words = generated(a=lambda x: x.x0, b=lambda x: x.x1, c=lambda x: x.x2, d=lambda x: -x.x0)
    words += ["trainer.max_epochs=8", "optimizer.lr=0.01"]
    assert cli("compare", *words, "models=[shared_bottom,mtrl]", "model.hidden=[8,2]", "seeds=4")[0] == 0
    assert result()["models"]["shared_bottom"]["overall"]["verdict"] == "hurts"
    together, apart = result()["groups"]
    assert (together["tasks"], apart["tasks"], apart["together"]) == (["a", "d"], ["b", "c"], False)
    assert cli(*shlex.split(together["command"])[1:], "hydra.run.dir=group")[0] == 0
    model = polytask.load("group")
    assert list(model.metrics["test"]) == ["a", "d"] and list(model.transform.columns) == [f"x{n}" for n in range(8)]


@pytest.mark.slow
def test_groups_of_a_task_column(cli, no_trees):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"p": rng.normal(size=800), "q": rng.normal(size=800), "at": rng.choice(["O'Hare", "B", "c", "北"], 800)}
    )
    frame.assign(y=frame.p.where(frame["at"].isin(["O'Hare", "北"]), frame.q)).to_csv("rows.csv", index=False)
    assert (
        cli(
            "compare",
            "data=table",
            "data.path=rows.csv",
            "data.targets=y",
            "data.task_column=at",
            "models=mtrl",
            "seeds=1",
            *COMMON,
        )[0]
        == 0
    )
    groups = result()["groups"]
    assert len(groups) == 2
    for number, group in enumerate(groups):
        assert cli(*shlex.split(group["command"])[1:], f"hydra.run.dir=group{number}")[0] == 0
        assert list(polytask.load(f"group{number}").schema.groups) == group["tasks"]


@pytest.mark.slow
def test_it_resumes_takes_more_seeds_and_refuses_other_settings(cli):
    words = [*SHOP, "models=[ple]", "seeds=1"]
    status, output = signalled(words, signal.SIGTERM, step=20, command="compare")
    assert status == 128 + signal.SIGTERM and "polytask compare resume=out" in output
    before = written()
    assert cli("compare", "resume=out")[0] == 0 and list(before) == ["single_task-seed0"]
    assert {each["verdict"] for each in result()["models"]["ple"]["tasks"].values()} == {"unclear"}
    assert cli("compare", *words, "seeds=2", "hydra/launcher=parallel", "hydra.launcher.n_jobs=1")[0] == 0
    assert len(written()) == 6 and written().items() >= before.items()
    status, _, error = cli("compare", *words, "optimizer.lr=0.5")
    assert status == 2 and "optimizer.lr was None, not 0.5" in error


@pytest.mark.slow
def test_a_model_that_fails_loses_no_other(cli):
    status, _, error = cli("compare", *SHOP, "models=[lspc,mtrl]", "seeds=1")
    assert status == 2 and "lspc predicts classes" in error
    assert list(result()["models"]) == ["ridge", "mtrl", "lightgbm"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("models=[mmo]", "Did you mean 'mmoe'"),
        ("seeds=0", "seeds="),
        ("seed=0,1", "Give each a variant"),
        ("model.level=2", "Did you mean 'levels'"),
        ("data.split.test=0", "needs validation and test rows"),
        ("resume=out", "resume= takes no"),
    ],
)
def test_refused(cli, word, message):
    status, _, error = cli("compare", *SHOP, "models=[ple]", word)
    assert status == 2 and message in error and not written()


@real_data("school")
@pytest.mark.slow
def test_on_school_shared_ridge_helps_and_is_recommended(cli):
    assert cli("compare", "data=school", "models=[shared_ridge]", "seeds=1", *COMMON)[0] == 0
    assert (
        result()["recommended"] == "shared_ridge"
        and result()["models"]["shared_ridge"]["overall"]["verdict"] == "helps"
    )


@pytest.mark.slow
def test_a_groups_command_names_no_task_of_another_group(cli, no_trees):
    frame = pd.read_csv(generated(a=lambda x: x.x0, b=lambda x: x.x1, c=lambda x: -x.x0)[1].split("=")[1])
    settings = {"models": "mtrl", "seeds": 1, "folds": 0, "verbose": False}
    found = polytask.compare(frame, list("abc"), combine={"a": 1, "b": 1}, run_dir="out", **settings)
    assert found["groups"][0]["tasks"] == ["a", "c"]
    command = found["groups"][0]["command"].replace("=FILE", "=rows.csv")
    assert cli(*shlex.split(command)[1:], "hydra.run.dir=group")[0] == 0
    assert polytask.load("group").combine == {"a": 1}
    with pytest.raises(polytask.PolytaskError, match="drop would have no effect"):
        polytask.compare(frame, list("abc"), drop="x7", resume="out", verbose=False)
    with pytest.raises(polytask.PolytaskError, match="Remove run_dir"):
        polytask.compare(frame, list("abc"), resume="out", run_dir="other", verbose=False)


@pytest.mark.slow
def test_a_setting_that_trees_cannot_take_does_not_stop_a_comparison_of_networks(cli):
    assert cli("compare", *SHOP, "models=[ple]", "seeds=1", "data.bias=[member]")[0] == 0
    assert list(result()["models"]) == ["single_task", "ple"]
    settings = settings_for(
        entries_for(["ple", "lightgbm"], {}), typed([*SHOP, "compile=true"]), ConfigLocation.of(None), {}
    )
    assert [each.compile for each in settings.values()] == [True, False]


@pytest.mark.parametrize("folds", [0, 2])
@pytest.mark.slow
def test_a_blend_is_compared_on_the_same_rows_as_the_others(folds, no_trees):
    settings = {"models": ["auto", "mtrl"], "model.portfolio": ["ridge"], "seeds": 1, "folds": folds}
    found = polytask.compare("shop.csv", ["clicked", "spend"], run_dir="out", verbose=False, **settings)
    blend, ridge = (found["models"][name] for name in ("auto", "ridge"))
    assert not found["failed"] and found["split"]["folds"] == folds and blend["baseline"] == "ridge"
    assert blend["overall"]["counts"] == ridge["overall"]["counts"]
    chosen_on = pd.read_parquet(Path(ridge["run_dir"], "predictions", "cv.parquet" if folds else "val.parquet"))._row
    rows = pd.read_parquet(Path(blend["run_dir"], "predictions", "cv.parquet")).set_index("_row").loc[chosen_on]
    if folds:  # a blend of ridge alone is that model's folds
        assert blend["val_score"] == pytest.approx(ridge["val_score"], abs=1e-3)
    else:
        scores = roc_auc_score(rows["clicked.label"], rows.clicked), r2_score(rows["spend.label"], rows.spend)
        assert blend["val_score"] == pytest.approx(np.mean(scores))
