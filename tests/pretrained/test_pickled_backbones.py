"""A pickle works where the cache, the backbone's folder and the GPU of training are missing."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from backbones import SMALL, photos, reviews
from support import quick_fit, shop

from polytask.sklearn import MultiTaskClassifier


@pytest.mark.parametrize(("role", "mode"), [("text", "features"), ("text", "finetune"), ("image", "features")])
@pytest.mark.slow
def test_an_estimator_takes_its_backbone_along(bert, vit, tmp_path, monkeypatch, role, mode):
    source = shutil.copytree(bert if role == "text" else vit, tmp_path / "backbone")
    inputs, key = (reviews(60)[["review"]], "text") if role == "text" else (photos(60)[["photo"]], "image_columns")
    settings = {key: list(inputs), "encoder": {role: {"model": str(source), "mode": mode}}}
    estimator = MultiTaskClassifier(SMALL, max_epochs=1, settings=settings).fit(inputs, np.arange(60) % 2)
    expected, pickled = estimator.predict_proba(inputs), pickle.dumps(estimator)

    for folder in (source, tmp_path / "cache"):
        shutil.rmtree(folder)
    monkeypatch.setenv("POLYTASK_CACHE", str(tmp_path / "another"))
    moved = pickle.loads(pickled)
    np.testing.assert_allclose(moved.predict_proba(inputs), expected, atol=1e-6)
    moved.predictor_.save("saved")


def test_a_model_from_a_missing_gpu_predicts_on_the_cpu():
    model = quick_fit(shop(100), "spend", model="ridge")
    moved = pickle.loads(pickle.dumps(replace(model, device=torch.device("cuda", 99))))
    assert moved.device.type == "cpu" and moved.predict(shop(5)).equals(model.predict(shop(5)))
