"""Frozen backbones, which are tiny and untrained here; tests/pretrained/test_real_backbones.py has real ones."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from backbones import fit_images, fit_text, photos, reviews, vectors_of
from PIL import Image
from sentence_transformers import SentenceTransformer

import polytask
from polytask import PolytaskError
from polytask.pretrained import cache, images


@pytest.mark.slow
def test_each_text_is_encoded_once_and_a_kill_keeps_what_was_done(bert, monkeypatch):
    seen, encode = [], SentenceTransformer.encode

    def counted(model, texts, **options):
        if len(seen) == 3 and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt
        seen.append(len(texts))
        return encode(model, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", counted)
    monkeypatch.setattr(cache, "COMMIT_SECONDS", -1)
    with pytest.raises((KeyboardInterrupt, PolytaskError)):
        fit_text(bert, model="ridge")
    for _ in range(2):
        fit_text(bert, model="ridge")
    assert sum(seen) == reviews().review.nunique() + 3  # each run tries the backbone on one text
    fit_text(bert, model="ridge", text={"length": 4})
    assert len(list(Path("cache/encoded").iterdir())) == 2


@pytest.mark.slow
def test_folds_share_one_backbone_and_the_saved_model_needs_nothing_else(bert):
    shutil.copytree(bert, "source")
    expected = fit_text("source", folds=2, run_dir="run").predict(reviews(20, 1))
    assert [len(list(Path("run").rglob(name))) for name in ("model.safetensors", "tokenizer.json")] == [1, 1]
    polytask.load("run").save("saved")
    for folder in ("source", "cache", "run"):
        shutil.rmtree(folder)
    assert {file.suffix for file in Path("saved").rglob("*.*")} == {".json", ".safetensors"}
    pd.testing.assert_frame_equal(polytask.load("saved").predict(reviews(20, 1)), expected, atol=1e-5)
    next(Path("saved").rglob("tokenizer.json")).write_text("{}")
    with pytest.raises(PolytaskError, match=r"tokenizer\.json is missing, cut short or damaged"):
        polytask.load("saved").predict(reviews(20, 2))


@pytest.mark.parametrize("size", [None, 32])
def test_an_image_gets_its_backbones_own_preprocessing(vit, size):
    frame = photos(60)
    found = vectors_of(fit_images(vit, frame, image={"size": size}, model="ridge"), frame[:3])
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}} if size else {}
    processor = transformers.AutoImageProcessor.from_pretrained(vit, backend="pil", **sizes)
    pixels = processor([Image.open(io.BytesIO(each)) for each in frame.photo[1:3]], return_tensors="pt")
    torch.testing.assert_close(
        found[1:], transformers.AutoModel.from_pretrained(vit)(**pixels).pooler_output, atol=1e-4, rtol=0
    )
    assert found[0].isnan().all()


def test_paths_are_relative_to_the_table_and_equal_the_bytes(vit, monkeypatch):
    frame = photos(60)
    Path("shop/my photos").mkdir(parents=True)
    for at, content in enumerate(frame.photo[1:], 1):
        Path(f"shop/my photos/{at}.png").write_bytes(content)
    frame.assign(photo=[None, *(f"my photos/{at}.png" for at in range(1, 60))]).to_csv("shop/t.csv", index=False)
    frame.to_parquet("t.parquet")
    model = fit_images(vit, "shop/t.csv", model="ridge")
    monkeypatch.setattr(images, "pooled", None)  # all are in the cache, by their content
    assert model.predict("shop/t.csv").equals(model.predict(frame)) and model.predict("t.parquet").equals(
        model.predict(frame)
    )
    assert model.metrics["test"]["green"]["r2"] > 0.5

    Path("cut.png").write_bytes(frame.photo[1][:60])
    Image.new("1", (10_000, 9000)).save("huge.png")
    for cell, message in {
        "nowhere.png": "the image 'nowhere.png' is no file in",
        "cut.png": "the image 'cut.png' is damaged",
        "huge.png": "the image 'huge.png' has over 80 million pixels",
        "http://localhost/a.png": "is a URL, and polytask fetches none",
        frame.photo[1][:60]: "the image is damaged",
    }.items():
        with pytest.raises(PolytaskError, match=f"Column 'photo', data row 2: .*{message}"):
            model.predict({"photo": [None, cell]})
