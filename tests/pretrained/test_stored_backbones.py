"""Runs and models outlast the cache, and a version of transformers."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from backbones import fit_images, fit_text, photos, reviews
from support import quick_fit
from transformers import Dinov2Model, conversion_mapping
from transformers.core_model_loading import WeightRenaming

import polytask
from polytask import PolytaskError
from polytask.run import on_table


def stopped_before_saving(monkeypatch, fit, *arguments, **settings):
    """A run in `run/` that has done all its training."""
    write_model = on_table.write_model

    def stopping(folder, *arguments, **options):
        if folder.parent.name == "run":
            raise OSError("stopped")
        write_model(folder, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="stopped"):
        patch.setattr(on_table, "write_model", stopping)
        fit(*arguments, run_dir="run", **settings)


@pytest.mark.slow(but=["text", "tuned folds"])
@pytest.mark.parametrize(
    ("role", "settings"),
    [
        pytest.param("text", {}, id="text"),
        pytest.param("image", {"folds": 2}, id="image folds"),
        pytest.param("image", {"folds": 2, "image": {"mode": "finetune"}}, id="tuned folds"),
        pytest.param("text", {"folds": 2, "model": {"name": "auto", "portfolio": ["ridge"]}}, id="auto"),
    ],
)
def test_a_run_resumes_after_the_cache_is_deleted(role, settings, bert, vit, monkeypatch):
    fit, backbone, frame = (fit_text, bert, reviews()) if role == "text" else (fit_images, vit, photos())
    warming = fit(backbone, frame[:47], model="ridge")
    for row in range(47, 60):  # so the run finds vectors that were made in other batches
        warming.predict(frame[row : row + 1])
    expected = fit(backbone, epochs=1, **settings).predict(frame)
    stopped_before_saving(monkeypatch, fit, backbone, epochs=1, **settings)
    shutil.rmtree("cache")
    resumed = polytask.fit(frame, resume="run", verbose=False)
    pd.testing.assert_frame_equal(resumed.predict(frame), expected, atol=1e-4)
    if "folds" in settings:
        shutil.rmtree("cache")
        assert len(polytask.load(next(Path("run/folds").glob("*/"))).predict(frame)) == len(frame)


@pytest.mark.slow
def test_a_run_does_not_resume_on_other_cells_or_another_backbone(bert, monkeypatch):
    stopped_before_saving(monkeypatch, fit_text, shutil.copytree(bert, "own"), epochs=1)
    (began_with,) = (folder.name for folder in Path("cache/backbones").iterdir())
    other = reviews()
    other.loc[7, "review"] += " food"
    with pytest.raises(PolytaskError, match="the cells of 'review' differ"):
        polytask.fit(other, resume="run", verbose=False)
    weights = safetensors.torch.load_file(f"{bert}/model.safetensors")
    safetensors.torch.save_file({name: 2 * value for name, value in weights.items()}, "own/model.safetensors")
    shutil.copytree("run", "copy")
    resumed = polytask.fit(reviews(), resume="copy", verbose=False)  # the cache still has the one that it began with
    assert resumed.transform.backbones[0].digest == began_with
    shutil.rmtree("cache")
    with pytest.raises(PolytaskError, match="'review'"):
        polytask.fit(reviews(), resume="run", verbose=False)


def test_a_cache_that_has_lost_a_file_is_mended(bert):
    expected = fit_text(bert, model="ridge").metrics["test"]
    next(Path("cache/backbones").rglob("model.safetensors")).unlink()
    assert fit_text(bert, model="ridge").metrics["test"] == expected


@pytest.mark.parametrize("mode", ["features", "finetune"])
def test_a_saved_model_trains_on_with_a_new_task_and_neither_cache_nor_source(bert, mode):
    def shops(*names):
        return reviews(seed=len(names)).assign(shop=np.resize(names, 300))

    fit_text(shutil.copytree(bert, "own"), shops("a", "b"), 1, {"mode": mode}, task_column="shop", run_dir="run")
    for folder in ("own", "cache"):
        shutil.rmtree(folder)
    assert quick_fit(shops("a", "b", "c"), epochs=1, init="run").schema.groups == ("a", "b", "c")


@pytest.mark.slow
def test_two_ranks_train_a_saved_model_on_without_the_cache(bert):
    fit_text(bert, epochs=1, run_dir="run")
    shutil.rmtree("cache")
    quick_fit(reviews(seed=1), epochs=1, init="run", run_dir="later", trainer={"strategy": "ddp", "devices": 2})
    assert len(polytask.load("later").predict(reviews(5, 2))) == 5


def rename_inside(model_class, monkeypatch):
    """As a later transformers might: the model calls its last normalisation otherwise, and reads the same files."""
    build, known = model_class.__init__, conversion_mapping.get_checkpoint_conversion_mapping

    def renamed(model, *arguments, **options):
        build(model, *arguments, **options)
        model.last_step = model._modules.pop("layernorm")

    def conversions(name):
        own = [WeightRenaming(r"^layernorm\.", "last_step.")] if name == model_class.__name__ else []
        return [*(known(name) or ()), *own] or None

    monkeypatch.setattr(model_class, "__init__", renamed)
    monkeypatch.setattr(model_class, "layernorm", property(last_step), raising=False)
    monkeypatch.setattr(conversion_mapping, "get_checkpoint_conversion_mapping", conversions)


def last_step(model):
    return model._modules.get("last_step") or model._modules["layernorm"]


@pytest.mark.slow
def test_fine_tuned_weights_have_their_published_names_and_outlast_a_renaming(vit, monkeypatch):
    settings = {"image": {"mode": "finetune", "lr": 0.003}, "batch_size": 16}
    expected = fit_images(vit, epochs=1, run_dir="run", **settings).predict(photos())
    longer = fit_images(vit, epochs=2, **settings).predict(photos())
    names = set(safetensors.torch.load_file(f"{vit}/model.safetensors"))
    checkpoint = torch.load("run/stages/joint/last.ckpt")
    for weights in (safetensors.torch.load_file("run/model/weights.safetensors"), checkpoint["state_dict"]):
        assert {name.partition(".model.")[2] for name in weights if ".model." in name} == names

    rename_inside(Dinov2Model, monkeypatch)
    loaded = polytask.load("run")
    assert any("last_step" in name for name in loaded.module.state_dict())
    pd.testing.assert_frame_equal(loaded.predict(photos()), expected)
    resumed = polytask.fit(photos(), resume="run", trainer={"max_epochs": 2}, verbose=False)
    pd.testing.assert_frame_equal(resumed.predict(photos()), longer)
