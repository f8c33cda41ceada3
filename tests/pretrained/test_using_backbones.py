"""Embedding, a data module and serving, and what is refused."""

import base64
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import SMALL, fit_images, fit_text, photos, reviews, with_vectors
from serving import ask, in_a_thread
from support import quick_fit

import polytask
from polytask import PolytaskError


def test_embed_gives_what_the_heads_read():
    frame = with_vectors().assign(z=lambda rows: rows.y > 0)
    model = quick_fit(frame, ["y", "z"], model=SMALL, calibrate=True)
    embedded, network = torch.from_numpy(model.embed(frame)), model.module.inner
    outputs = network.heads(embedded.T[None], torch.zeros(len(frame), dtype=torch.int64))
    np.testing.assert_allclose(
        model.schema.targets[0].activate(outputs[:1].detach())[0], model.predict(frame).y, atol=1e-5
    )
    assert quick_fit(frame, ["y", "z"], 1, model=SMALL | {"members": 3}).embed(frame).shape == (200, 48)
    with pytest.raises(PolytaskError, match="embed needs one network"):
        quick_fit(frame, "y", model="ridge").embed(frame)


def test_a_data_module_takes_the_backbones_settings(bert):
    encoder = {"text": {"model": bert}}
    data = polytask.TableDataModule(reviews(), "liked", text="review", encoder=encoder)
    assert polytask.MultiTaskModule.from_data(data).schema.widths["vectors"] == 16
    with pytest.raises(PolytaskError, match="Pass them to TableDataModule"):
        polytask.MultiTaskModule.from_data(polytask.TableDataModule(reviews(), "liked", text="review"), encoder=encoder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text": {"mode": "finetune"}, "model": "lightgbm"}, "model=lightgbm has none. Use mode=features"),
        ({"text": {"mode": "finetune"}, "model": "auto"}, "model=auto has none"),
        ({"text": {"mode": "finetune"}, "model": "single_task"}, "model=single_task has none"),
        ({"text": {"mode": "finetune"}, "strategy": "ewc"}, "does not work with strategy=ewc"),
        ({"text": {"mode": "finetune", "model": None}}, "needs a backbone"),
        ({"text": {"mode": "tune"}}, "Did you mean 'finetune'"),
        ({"text": {"model": "."}}, r"Cannot use encoder\.text\.model=\.: "),
    ],
)
def test_what_cannot_work_is_refused(bert, settings, message):
    with pytest.raises(PolytaskError, match=message):
        fit_text(bert, **settings)


def test_a_backbone_needs_a_column_and_its_extra(bert, monkeypatch):
    with pytest.raises(PolytaskError, match=r"no column has that role. Name one: data\.text="):
        quick_fit(reviews(), "liked", encoder={"text": {"model": bert}})
    monkeypatch.setitem(sys.modules, "transformers", None)
    for extra, fit in {"text": fit_text, "images": fit_images}.items():
        with pytest.raises(PolytaskError, match=rf'pip install "\.\[{extra}\]"'):
            fit(bert)


def test_a_served_model_takes_images_as_base64_and_reads_no_file(vit):
    rows = photos(60)
    model = fit_images(vit, rows, model="ridge")
    Path("photo.png").write_bytes(rows.photo[1])
    with in_a_thread(model) as port:
        sent = ask(port, "/predict", {"rows": [{"photo": base64.b64encode(rows.photo[1]).decode()}]})[1]
        named = [ask(port, "/predict", {"rows": [{name: "photo.png"}]}) for name in ("photo", "PHOTO")]
    assert sent["predictions"] == model.predict({"photo": "photo.png"}).to_dict("records")
    assert all(status == 422 and "not valid base64" in answer["detail"] for status, answer in named)
