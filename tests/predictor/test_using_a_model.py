import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics as sk
from support import quick_fit, shop

import polytask
from polytask import DataWarning, PolytaskError
from polytask.tables import transform


@pytest.fixture(scope="module")
def model(shop_run):
    return polytask.load(shop_run)


def test_metrics_recomputed_from_predict_equal_the_stored_ones(cli, shop_run, model):
    assert cli("predict", shop_run, shop_run.parent / "shop.csv", "-o", "out.csv", "--keep", "id")[0] == 0
    stored = pd.read_parquet(shop_run / "predictions/test.parquet")
    out, truth, test = pd.read_csv("out.csv").iloc[stored._row], shop().iloc[stored._row], model.metrics["test"]
    assert list(out) == ["id", "clicked", "spend", "tier", "tier.low", "tier.mid", "tier.top"]
    assert out.id.tolist() == truth.id.tolist() and stored["tier.label"].tolist() == truth.tier.tolist()
    assert sk.roc_auc_score(truth.clicked == "yes", out.clicked) == pytest.approx(test["clicked"]["auc"])
    assert sk.mean_squared_error(truth.spend, out.spend) == pytest.approx(test["spend"]["mse"])
    assert sk.accuracy_score(truth.tier, out.tier) == pytest.approx(test["tier"]["accuracy"])
    np.testing.assert_allclose(out.spend, stored.spend, rtol=1e-5)


def test_evaluate_gives_the_stored_metrics_however_labels_are_spelt(cli, shop_run, model):
    rows = shop().iloc[pd.read_parquet(shop_run / "predictions/test.parquet")._row]
    rows.assign(clicked=1 * (rows.clicked == "yes"), tier=rows.tier.str.upper()).to_csv("test.csv", index=False)
    status, printed, _ = cli("evaluate", shop_run, "test.csv", "-o", "scores.json")
    assert status == 0 and "gauc" in printed
    for task, figures in json.loads(Path("scores.json").read_text())["tasks"].items():
        assert figures == pytest.approx(model.metrics["test"][task], rel=1e-5)
    with pytest.warns(DataWarning, match="no labels for 'spend'"):
        assert model.evaluate(rows.drop(columns="spend"))["tasks"]["spend"]["rows"] == 0
    with pytest.raises(PolytaskError, match="label 'gold'"):
        model.evaluate(rows.assign(tier="gold"))


def test_chunks_keep_their_order_and_columns_may_come_in_any(model, monkeypatch):
    frame = shop(5000, 1)
    whole = model.predict(frame)
    monkeypatch.setattr(transform, "CHUNK_CELLS", 1)
    frame.iloc[:, ::-1].assign(extra="x").drop(columns="clicked").rename(columns=str.upper).to_csv(
        "new.csv", index=False
    )
    pd.testing.assert_frame_equal(model.predict("new.csv"), whole, rtol=1e-5)


def test_a_frame_comes_back_as_its_own_kind(model):
    frame = shop(5).set_axis(list("abcde"))
    assert model.predict(frame).index.tolist() == list("abcde")
    assert isinstance(model.predict(pl.from_pandas(frame)), pl.DataFrame)
    assert isinstance(model.predict(pa.table(frame)), pa.Table)
    assert model.predict(frame.to_dict("records")[:1]).spend[0] == pytest.approx(model.predict(frame).spend["a"])


def test_unseen_and_empty_cells_predict_and_are_counted(model):
    frame = shop(6)
    frame.loc[:2, "city"] = ["Atlantis", "Mu", None]
    frame.loc[5] = None
    with pytest.warns(DataWarning, match=r"2 values.*\(city: 2\)"):
        assert model.predict(frame).notna().all(axis=None)


def test_a_category_means_the_same_under_any_type():
    frame = shop()[["visits", "spend"]].assign(visits=lambda f: f.visits.map("{:03}".format))
    frame.loc[0, "visits"] = "x"
    model = quick_fit(frame, "spend")
    forms = (["007", "012"], [7, 12], [7.0, 12.0], ["7.0", " 12"])
    found = {tuple(model.predict(pd.DataFrame({"visits": form})).spend) for form in forms}
    assert len(found) == 1 and len(set(found.pop())) == 2


def test_a_file_too_short_to_show_its_date_order_is_read_as_in_training():
    frame = shop()[["signup", "spend"]]
    model = quick_fit(frame.assign(signup=pd.to_datetime(frame.signup).dt.strftime("%m/%d/%Y")), "spend")
    with pytest.warns(DataWarning, match="as in training"):
        assert model.predict([{"signup": "02/03/2024"}]).equals(model.predict([{"signup": "2024-02-03"}]))


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet", "out.jsonl"])
def test_kept_ids_are_copied_as_they_were_and_never_become_formulas(cli, shop_run, name):
    shop(3).assign(id=["007", "=1+1", "-5"]).to_csv("new.csv", index=False, encoding="utf-16")
    assert cli("predict", shop_run, "new.csv", "-o", name, "--keep", "id,city", "data.encoding=utf-16")[0] == 0
    if "sv" in name:
        assert pd.read_csv(name, sep=None, engine="python", dtype=str).id.tolist() == ["007", "'=1+1", "-5"]
    else:
        assert (pl.read_parquet if "parquet" in name else pl.read_ndjson)(name)["id"].to_list() == ["007", "=1+1", "-5"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["short.csv", "-o", "out.csv"], "lacks the model's column 'income'. Is it called 'incme'?"),
        (["new.csv", "-o", "out.csv", "--keep", "idd"], "Did you mean 'id'?"),
        (["new.csv", "-o", "out.csv", "--keep", "spend"], "name of a prediction"),
        (["new.csv", "-o", "new.csv"], "would be overwritten"),
        (["new.csv", "-o", "out.xlsx"], "End its name in"),
        (["new.csv"], "required: -o"),
    ],
)
def test_a_failed_predict_says_why_and_loses_nothing(cli, shop_run, words, message):
    shop(5).to_csv("new.csv", index=False)
    shop(5).rename(columns={"income": "incme"}).to_csv("short.csv", index=False)
    Path("out.csv").write_text("earlier")
    status, _, error = cli("predict", shop_run, *words)
    assert status == 2 and message in error and error.count("\n") == 1
    assert Path("out.csv").read_text() == "earlier" and len(list(Path().iterdir())) == 3


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9], "cut short or damaged"),
        ("weights.safetensors", lambda _: pickle.dumps(Trap()), "cut short or damaged"),
        ("model.json", lambda data: data[:99], "cut short or damaged"),
        ("model.json", lambda data: data.replace(b'"format": 3', b'"format": 99'), "format 99.*Upgrade"),
        ("model.json", lambda data: data.replace(b'"ple"', b'"os.system"'), "'os.system', which is not registered"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(shop_run, file, change, message):
    shutil.copytree(shop_run, "run")
    Path("run/model", file).write_bytes(change(Path("run/model", file).read_bytes()))
    with pytest.raises(PolytaskError, match=message):
        polytask.load("run")
    assert not Path("sprung").exists()


def test_a_task_column_gives_one_column_and_pooled_metrics():
    frame = shop()
    model = quick_fit(frame, "spend", task_column="city", epochs=20)
    assert set(model.metrics["test"]) == set(frame.city) and model.metrics["summary"]["test"]["pooled"]["r2"] > 0.6
    oslo, zurich = (model.predict(frame.assign(city=city)) for city in ("oslo", "Zürich"))
    assert list(oslo) == ["spend"] and (oslo.spend - zurich.spend).mean() > 100
    with pytest.raises(PolytaskError, match="has the value 'Mu'"):
        model.predict(frame.assign(city="Mu"))


def test_names_that_would_collide_are_refused_before_training():
    with pytest.raises(PolytaskError, match="called 'tier.low' would collide"):
        quick_fit(shop(), tasks=["tier", {"name": "tier.low", "label": "spend"}], run_dir="run")
    assert not Path("run/stages").exists()


def test_thresholds_are_the_best_on_validation_rows():
    model = quick_fit(shop(), "bought", tune_thresholds=True, run_dir="run")
    val = pd.read_parquet("run/predictions/val.parquet")
    best = max(sk.f1_score(val["bought.label"], val.bought >= cut) for cut in val.bought)
    chosen = sk.f1_score(val["bought.label"], val.bought >= model.metrics["thresholds"]["bought"])
    assert chosen == pytest.approx(best) and model.metrics["val"]["bought"]["f1"] < best  # scored by other rows' choice
    out = polytask.load("run").predict(shop())
    assert ((out["bought.decision"] == 1) == (out.bought >= model.metrics["thresholds"]["bought"])).all()


@pytest.mark.slow
def test_importance_finds_each_tasks_own_columns():
    found = quick_fit(shop(1500), ["spend", "tier"], epochs=10, importance=True).metrics["importance"]
    assert list(found["spend"])[:2] == ["visits", "city"] and next(iter(found["tier"])) == "income"
    assert abs(found["spend"]["tags"]) < 0.03


@pytest.mark.parametrize(
    ("settings", "refits"),
    [({}, True), ({"refit": False}, False), ({"folds": 2}, False), ({"split": {}}, False)],
    ids=["by time", "switched off", "folds", "at random"],
)
def test_under_a_time_split_the_saved_model_has_seen_the_latest_rows(settings, refits):
    by_time = {"split": {"by": "time", "column": "signup"}}
    model = quick_fit(shop(), "spend", model="ridge", run_dir="run", **by_time | settings)
    assert ("refit-joint" in model.metrics["train"]["best_epochs"]) == refits
    assert json.loads(Path("run/run.json").read_text())["settings"]["refit"] is refits


def test_validation_rows_in_a_frame_are_as_those_in_a_file():
    early, late = shop().query("signup < '2024'"), shop().query("signup >= '2024'")
    late.to_parquet("late.parquet")
    settings = {"model": "ridge", "split": {"by": "time", "column": "signup", "test": 0}}
    of_frame, of_file = (quick_fit(early, "spend", val_path=each, **settings) for each in (late, "late.parquet"))
    pd.testing.assert_frame_equal(of_frame.predict(late), of_file.predict(late))


def test_a_refit_that_would_add_a_task_keeps_the_first_model():
    frame = pd.DataFrame(
        {"day": range(200), "x": np.sin(range(200)), "shop": ["old"] * 130 + ["new"] * 5 + ["old"] * 65}
    )
    settings = {"task_column": "shop", "split": {"by": "time", "column": "day", "val": 0.3, "test": 0, "gap": "20"}}
    with pytest.warns(DataWarning, match="not refitted"):
        model = quick_fit(frame.assign(y=frame.x + frame.day % 3), "y", model="ridge", **settings)
    assert model.schema.groups == ("old",)


@pytest.mark.slow
def test_refit_trains_on_validation_rows_too_and_keeps_their_honest_scores():
    frame = shop()
    plain = quick_fit(frame, "spend", epochs=5, run_dir="plain")
    refit = quick_fit(frame, "spend", epochs=5, refit=True, run_dir="refit")
    assert refit.metrics["val"] == plain.metrics["val"] and refit.metrics["test"] != plain.metrics["test"]
    test_rows = pd.read_parquet("refit/predictions/test.parquet")._row
    assert test_rows.equals(pd.read_parquet("plain/predictions/test.parquet")._row)
    assert refit.schema.targets[0].mean == pytest.approx(frame.spend.drop(test_rows).mean())
    assert [len(pd.read_csv("refit/stages/refit-joint/history.csv"))] == plain.metrics["train"]["best_epochs"]["joint"]


def test_fit_leaves_nothing_behind_and_save_guards_a_run(shop_run):
    model = quick_fit(shop(), "clicked")
    assert not list(Path().iterdir())
    model.save("saved")
    assert polytask.load("saved").metrics == model.metrics
    with pytest.raises(PolytaskError, match="holds a run"):
        model.save(shop_run)
    with pytest.raises(PolytaskError, match="no model in"):
        polytask.load("elsewhere")
