"""Backbones that train with the network."""

import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
from backbones import fit_images, fit_text, photos, reviews

import polytask


def backbone_of(run):
    weights = safetensors.torch.load_file(f"{run}/model/weights.safetensors")
    return {name.partition(".model.")[2]: each for name, each in weights.items() if ".model." in name}


def test_the_top_layers_move_at_their_own_rate_after_a_warm_up(bert):
    before = safetensors.torch.load_file(f"{bert}/model.safetensors")
    tuning = {"mode": "finetune", "layers": 1, "lr": 0.001, "warmup": 4}
    fit_text(bert, text=tuning, ema=0, trainer={"max_steps": 1}, optimizer={"weight_decay": 0}, run_dir="run")
    steps = {name: float((backbone_of("run")[name] - each).abs().max()) for name, each in before.items()}
    assert {name.split(".")[2] for name, step in steps.items() if step} == {"1"}
    assert max(steps.values()) == pytest.approx(0.001 / 4, rel=0.01)  # Adam's first step is as long as its rate


@pytest.mark.parametrize("role", ["text", "image"])
@pytest.mark.slow
def test_fine_tuning_learns_resumes_exactly_and_predicts_alone(role, bert, vit):
    fit, backbone, rows = (fit_text, bert, reviews(30, 1)) if role == "text" else (fit_images, vit, photos(30, 1))
    settings = {
        role: {"mode": "finetune", "lr": 0.003, "warmup": 12},
        "gradients": "pcgrad",
        "weighting": "uncertainty",
        "batch_size": 16,
    }
    whole = fit(backbone, epochs=5, **settings)
    assert whole.metrics["summary"]["test"]["score"] > 0.5  # a constant has 0.25
    fit(backbone, epochs=1, run_dir="run", **settings)
    frame = reviews() if role == "text" else photos()
    resumed = polytask.fit(frame, resume="run", trainer={"max_epochs": 5}, verbose=False)
    assert resumed.metrics["test"] == whole.metrics["test"]
    expected = whole.predict(rows)
    shutil.rmtree("cache")
    loaded = polytask.load("run")
    pd.testing.assert_frame_equal(loaded.predict(rows), expected)
    assert not list(Path("run/model").rglob("model.safetensors"))
    assert loaded.embed(rows).shape == (30, 16) and loaded.embed(rows[:0]).shape == (0, 16)
    assert loaded.explain(rows[:2])[expected.columns[1]].sum(axis=1).tolist() == pytest.approx(
        expected.iloc[:2, 1].tolist(), abs=1e-3
    )
    if role == "image":  # rows hold keys, and the pixels are on disk
        with sqlite3.connect(next(Path("cache/encoded").iterdir())) as db:
            assert db.execute("SELECT count(*), max(length(value)) FROM cells").fetchone() == (29, 3 * 16 * 16)


@pytest.mark.parametrize("role", ["image", "text"])
@pytest.mark.slow
def test_two_ranks_fine_tune(role, bert, vit):
    fit, backbone = (fit_text, bert) if role == "text" else (fit_images, vit)
    ranks = {"strategy": "ddp", "devices": 2}
    model = fit(
        backbone, epochs=5, trainer=ranks, batch_size=16, **{role: {"mode": "finetune", "lr": 0.003, "warmup": 2}}
    )
    assert model.metrics["summary"]["test"]["score"] > 0.5  # a constant has 0.25
