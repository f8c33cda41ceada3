"""Comparisons of variants on a table, and the table that they print."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import shop

import polytask
from polytask.comparison.plan import folder_name
from polytask.comparison.variants import Variant, take_variants
from polytask.config.composing import typed

ODD = "no_x0 & ${a}/../50%"
LINEAR = {"models": ["mtrl"], "seeds": 1, "folds": 0, "verbose": False}


def rows():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(900, 4))).add_prefix("x")
    return x.assign(y=x.x0 + rng.normal(0, 0.2, 900), square=x.x0**2, sign=x.x1 + rng.normal(0, 0.5, 900) > 0)


def test_a_variant_that_drops_a_column_gets_its_own_data_and_the_table_has_the_runs_figures():
    variants, targets = {"plain": {}, ODD: {"drop": ["x0"]}}, ["y", "square", "sign"]
    metrics = {"sign": "accuracy", "y": ["rmse", "mae"]}
    result = polytask.compare(rows(), targets, variants=variants, metrics=metrics, run_dir="out", **LINEAR)
    runs = {name: polytask.load(model["run_dir"]) for name, model in result["models"].items()}
    assert {name: "x0" in run.transform.columns for name, run in runs.items()} == {"ridge": 1, "plain": 1, ODD: 0}
    assert result["models"][ODD]["tasks"]["y"]["verdict"] == "hurts"
    assert [group["tasks"] for group in result["groups"]] == [["y", "square"], ["sign"]]

    def gain(task, metric):
        return runs[ODD].metrics["test"][task][metric] / runs["ridge"].metrics["test"][task][metric] - 1

    expected = np.mean([-(gain("y", "rmse") + gain("y", "mae")) / 2, -gain("square", "mse"), gain("sign", "accuracy")])
    row = pd.read_csv("out/table.csv", index_col="model").loc[ODD]
    assert row.delta_m_low < row.delta_m == pytest.approx(expected, rel=1e-5) and row.delta_m < row.delta_m_high
    assert row["y.mae.mean"] == pytest.approx(runs[ODD].metrics["test"]["y"]["mae"])
    assert Path("out/table.tex").read_text("utf-8") == result.to_latex()
    assert r"no\_x0 \& \$\{a\}/../50\% & " in result.to_latex() and r"rmse $\downarrow$" in result.to_latex()

    again = polytask.compare(rows(), resume="out", metrics=["r2"], verbose=False)
    assert "y.r2.mean" in pd.read_csv(io.StringIO(again.to_csv())) and again["answer"] == result["answer"]
    with pytest.raises(polytask.PolytaskError, match="takes no other variants"):
        polytask.compare(rows(), resume="out", variants={"plain": {}})


@pytest.mark.slow
def test_the_command_gives_each_variant_every_model_that_can_tell_it_apart(cli):
    shop(200).to_csv("shop.csv", index=False)
    Path("my.yaml").write_text("variants:\n  plain:\n  dwa: {weighting: dwa}\n")
    words = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "trainer.max_epochs=1", "logger=csv"]
    words += ["config=my.yaml", "variants.dwa.model.experts=2", "model.experts=3", "models=[mmoe,mtrl]", "seeds=1"]
    status, output, error = cli("compare", *words, "folds=2", "hydra.run.dir=out")
    models = json.loads(Path("out/compare.json").read_text("utf-8"))["models"]
    assert status == 0 and list(models) == ["single_task", "ridge", "mmoe plain", "mtrl plain", "mmoe dwa"], error
    for name, expected in (("mmoe plain", (3, "fixed")), ("mmoe dwa", (2, "dwa"))):
        settings = json.loads(Path(models[name]["run_dir"], "run.json").read_text())["settings"]
        assert (settings["model"]["experts"], settings["weighting"]["name"]) == expected
    assert models["mmoe dwa"]["seconds_per_step"] > 0 and models["ridge"]["seconds_per_step"] is None
    assert "ms/step" in output and cli("compare", "resume=out")[0] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variants": {"a": {"split": {"seed": 1}}}}, "'a': it changes which rows or labels are scored"),
        ({"variants": {"a": {"targets": ["y"]}}}, "which rows or labels are scored"),
        ({"variants": {"a": {"folds": 2}}}, "which rows are scored"),
        ({"variants": {"a": {"ema": 0.5}, "b": {"model": "mmoe", "ema": 0.5}}}, "'a': ema would have no effect"),
        ({"variants": {"a": {"weighting": "famo"}, "b": {"model": "mmoe"}}}, "'a': weighting=famo is for neural"),
        ({"variants": {"ridge": {"drop": "x0"}}}, "the baseline's name"),
        ({"variants": ["famo"]}, "maps each name to its settings"),
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
    ],
)
def test_refused_before_training(settings, message):
    with pytest.raises(polytask.PolytaskError, match=message):
        polytask.compare(rows(), ["y", "sign"], run_dir="out", **LINEAR | settings)
    assert not Path("out/runs").exists()


def test_a_variant_keeps_the_common_settings_that_its_component_takes():
    common = typed(["weighting=dwa", "weighting.temperature=3", "optimizer=adamw", "optimizer.lr=0.1"])
    given = typed(["variants={a: {weighting: famo}}", "variants.a.optimizer=sgd"])
    merged = Variant.of(take_variants(given)["a"], on_loaders=False).over(common)
    assert merged == {"optimizer.lr": ["0.1"], "weighting": ["famo"], "optimizer": ["sgd"]} and not given


def test_names_that_look_alike_get_different_folders():
    folders = [folder_name(name) for name in ("famo", "FAMO", "a/b", "a b", "a_b", "..", "点击", "消费")]
    assert len(set(folders)) == 8 and all(name.replace("-", "_").isidentifier() for name in folders)
