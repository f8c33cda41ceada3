"""The examples for a user's own Trainer and own backbone run, and learn."""

import runpy

import pandas as pd
import pytest
from support import ROOT

import polytask


def test_own_trainer():
    found = runpy.run_path(str(ROOT / "examples" / "own_trainer.py"))
    assert found["test"]["test/auc/clicked"] > 0.85 and found["test"]["test/r2/spend"] > 0.75
    few, many = polytask.load("saved").predict({"visits": [2, 17], "city": ["Lima", "Oslo"]})["spend"]
    assert abs(few - 60) < 60 and abs(many - 710) < 60
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert {"step/loss", "train/loss/spend", "val/score", "lr-AdamW/pg1", "test/score"} <= set(logged)


@pytest.mark.slow
def test_own_backbone():
    metrics = runpy.run_path(str(ROOT / "examples" / "own_backbone.py"))["trainer"].callback_metrics
    assert metrics["val/accuracy/digit"] > 0.75 and metrics["val/auc/odd"] > 0.9 and metrics["val/r2/ink"] > 0.7
