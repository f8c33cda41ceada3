"""The main job, on the real rows."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from polytask.config.composing import composed, settings_of
from polytask.tables.catalogue import open_dataset
from polytask.tables.prepare import prepare


@pytest.mark.slow(but=["short"])
@pytest.mark.parametrize(
    ("words", "income", "never_married"),
    [([], 0.956, 0.9945), (["trainer.max_epochs=1"], 0.94, 0.99)],
    ids=["whole", "short"],
)
def test_the_wheel_trains_census_in_an_empty_folder(tmp_path, words, income, never_married):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "dist", ROOT], check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site"]
    subprocess.run([*install, *Path("dist").glob("*.whl")], check=True)
    (empty := tmp_path / "empty").mkdir()
    within = {"cwd": empty, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True}
    where = [sys.executable, "-c", "from polytask.core.presets import CONF; print(CONF)"]
    assert subprocess.run(where, capture_output=True, text=True, **within).stdout.startswith(str(tmp_path / "site"))
    subprocess.run([tmp_path / "site/bin/polytask", "train", "model=ple", "data=census", *words], **within)
    (metrics,) = empty.glob("outputs/*/metrics.json")
    test = json.loads(metrics.read_text())["test"]
    assert test["income"]["auc"] >= income and test["never_married"]["auc"] >= never_married


@pytest.mark.parametrize(
    ("name", "left_out", "correlation"),
    [("census_mmoe", {"income", "education"}, 0.177), ("census_education", {"education", "income"}, 0.237)],
)
@pytest.mark.slow
def test_the_mmoe_papers_groups(name, left_out, correlation):
    data = prepare(*open_dataset(settings_of(composed([f"data={name}"])).data, {}))
    assert [len(split) for split in (data.train, data.val, data.test)] == [199_523, 49_881, 49_881]
    assert set(data.left_out) == left_out | {"marital_status", "instance_weight"} and data.schema.numeric == 7
    uci_test_file = np.concatenate([data.val.values, data.test.values])
    assert abs(np.corrcoef(uci_test_file.T)[0, 1]) == pytest.approx(correlation, abs=0.002)
