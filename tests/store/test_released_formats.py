"""What released versions stored must open, whole, in this one. Never make a folder under stored/ again: add one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import quick_fit, shop

import polytask
from polytask.core.rules import Rules
from polytask.store.files import read_stored
from polytask.store.migrate import FORMATS, rules_of

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/expected.csv")), ids=lambda path: path.parent.name)
def test_a_stored_model_predicts_as_it_did(folder):
    model = polytask.load(folder.parent)
    found = model.predict(shop(12, 1))
    pd.testing.assert_frame_equal(found, pd.read_csv(folder, dtype=found.dtypes.to_dict()), rtol=1e-4)
    assert model.metrics["test"].keys() >= {task.name for task in model.schema.tasks}


@pytest.mark.parametrize("folder", sorted(STORED.glob("*-released-*")), ids=lambda path: path.name)
def test_a_released_model_predicts_its_own_rows_as_it_did(folder):
    found = polytask.load(folder).predict(pd.read_parquet(folder / "rows.parquet"))
    pd.testing.assert_frame_equal(found, pd.read_parquet(folder / "predicted.parquet"), rtol=1e-4)


@pytest.mark.parametrize("folder", sorted(STORED.glob("*-unfinished-*")), ids=lambda path: path.name)
def test_an_unfinished_run_ends_as_it_would_have(folder):
    """Its table has copied rows, a `where`, weights of 0, a tiny task, far values, limits and look-alike codes."""
    shutil.copytree(folder / "run", "run")
    rows = pd.read_parquet(folder / "rows.parquet")
    found = polytask.fit(rows, resume="run", verbose=False).predict(rows[:40])
    pd.testing.assert_frame_equal(found, pd.read_parquet(folder / "resumed.parquet"), rtol=1e-4)


def test_a_stored_ranker_joins_ranks_and_trains_on():
    folder = STORED / "2-ranker"
    rows = pd.read_parquet(folder / "rows.parquet")
    found = polytask.load(folder).predict(rows.drop(columns="position"))
    pd.testing.assert_frame_equal(found, pd.read_parquet(folder / "predicted.parquet"), rtol=1e-4)
    still = quick_fit(rows, init=folder, epochs=1, optimizer={"lr": 1e-12})
    pd.testing.assert_frame_equal(still.predict(rows), found, rtol=1e-3)


def test_a_stored_run_trains_on_from_its_checkpoint():
    shutil.copytree(STORED / "1-run", "run")
    shutil.copy("run/shop.csv", ".")
    before = pd.read_csv("run/stages/joint/history.csv")
    model = polytask.fit(resume="run", trainer={"max_epochs": 3}, verbose=False)
    after = pd.read_csv("run/stages/joint/history.csv")
    assert model.metrics["train"]["epochs"] == 3 and after["train/loss"][:2].tolist() == before["train/loss"].tolist()


@pytest.mark.parametrize("folder", sorted(STORED.glob("*-awkward")), ids=lambda path: path.name)
def test_a_stored_run_keeps_its_own_matching_scaling_and_parsing(folder):
    """Its table has look-alike codes, wild values, durations, limits, weights and a class called NA."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    predicted, resumed = (pd.read_parquet(f"{name}.parquet") for name in ("predicted", "resumed"))
    pd.testing.assert_frame_equal(polytask.load("run").predict("new.csv"), predicted, rtol=1e-4)
    model = polytask.fit(resume="run", trainer={"max_epochs": 4}, verbose=False)
    pd.testing.assert_frame_equal(model.predict("new.csv"), resumed, rtol=1e-4)


def test_a_stored_meta_learner_adapts():
    adapted = polytask.load(STORED / "1-maml").adapt(rows := shop(20, 2).assign(city="Lagos"))
    assert adapted.evaluate(rows)["tasks"]["spend"]["r2"] > 0


def test_a_stored_network_gets_the_values_that_stood_in_for_later_settings():
    run, model = (read_stored(STORED / "1-run" / name) for name in ("run.json", "model/model.json"))
    for settings in (run["settings"], model["module"]):
        assert (settings["model"]["activation"], settings["model"]["routing"]) == ("relu", False)
        assert settings["encoder"]["smooth"] is False


def test_every_rule_came_with_a_format():
    assert rules_of(1).keys() == Rules.model_fields.keys() and not rules_of(FORMATS["run.json"])
