"""An export holds its backbones, and its script feeds them from raw rows."""

import base64
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from backbones import SMALL, TINY, encoded, fit_images, fit_text, photos, reviews
from PIL import Image
from sentence_folders import sentence_folder
from support import ROOT, assert_export_matches, quick_fit

import polytask
from polytask import PolytaskError
from polytask.core.rules import Rules
from polytask.pretrained.feeding import PictureFeeder
from polytask.pretrained.images import image_backbone
from polytask.pretrained.settings import ImageSettings
from polytask.pretrained.store import Place
from polytask.pretrained.traceable import TraceableImages

TEXTS = ["good", None, "It was NOT very Good food", " ", "the food " * 40, "\xa0bad\n", "\n", "good"]
TEXT_ROWS = pd.DataFrame({"review": TEXTS, "x": 0.5})
TUNED = {"mode": "finetune", "lr": 0.01, "warmup": 0}
WITHOUT_POLYTASK = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "polytask", "transformers", *sys.argv[2:]]))
import onnxruntime
from model_prepare import Preparer
feed = Preparer(json.load(open("model_inputs.json", encoding="utf-8")))(json.loads(sys.argv[1]))
print(onnxruntime.InferenceSession("model.onnx").run(None, feed)[0].tolist())
"""


def first_output_without(packages, rows):
    command = [sys.executable, "-c", WITHOUT_POLYTASK, json.dumps(rows), *packages]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def weights_of_shape(*shape):
    return sum(tuple(weight.dims) == shape for weight in onnx.load("model.onnx").graph.initializer)


def odd_pictures():
    """Of other sizes, formats and modes than those in training, and given in every way."""
    random = np.random.default_rng(0)
    noise = Image.fromarray(random.integers(256, size=(70, 33, 4), dtype=np.uint8))
    (turned := Image.Exif())[0x0112] = 6
    noise.save("with alpha.png")
    deep = Image.fromarray(random.integers(4000, size=(9, 30), dtype=np.uint16))
    files = [encoded(noise.convert("RGB"), "JPEG", exif=turned), encoded(deep), encoded(noise.convert("P"), "WEBP")]
    return ["with alpha.png", None, *(f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files)]


def with_everything(rows, seed=0):
    """Two columns of text, a picture, the user's own vectors between them, and a task column."""
    frame = reviews(rows, seed).assign(v=list(np.random.default_rng(seed).normal(size=(rows, 3))))
    others = {"title": reviews(rows, seed + 1).review, "photo": photos(rows, seed).photo[::-1].to_numpy()}
    return frame.assign(**others, shop=np.resize(["a", "b"], rows)).drop(columns="long")


def fit_everything(bert, vit, mode, **settings):
    encoder = {"text": {"model": bert, **mode}, "image": {"model": vit, **mode}}
    columns = {"text": ["review", "title"], "image_columns": "photo", "vectors": "v", "task_column": "shop"}
    return quick_fit(with_everything(120), ["liked"], 1, encoder=encoder, **columns, **settings)


def test_a_text_of_any_length_is_predicted_without_torch_or_pillow(bert):
    tokenizer = tokenizers.Tokenizer.from_file(f"{sentence_folder('plain', bert)}/tokenizer.json")
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        " ", "removed"
    )  # so a line end changes the word before it
    tokenizer.save("own/tokenizer.json")
    model = fit_text("own", reviews(60), model="ridge")
    assert model.predict({"review": ["bad", "bad\n"], "x": [0, 0]})["long"].nunique() == 2
    assert_export_matches(model, TEXT_ROWS)
    found = first_output_without(["PIL"], [{"review": text, "x": 0.5} for text in TEXTS])
    np.testing.assert_allclose(found, model.predict(TEXT_ROWS)["liked"], atol=1e-5)
    assert "NumPy, tokenizers." in Path("model_prepare.py").read_text("utf-8").partition("\n")[0]
    assert [output.name for output in onnx.load("model.onnx").graph.output] == ["output_0", "output_1"]


@pytest.mark.slow
def test_a_picture_is_read_as_predict_reads_it_without_torch_or_tokenizers(vit):
    frame, rows = photos(60).assign(item=range(60)), pd.DataFrame({"photo": odd_pictures()})
    log, side_table = frame.drop(columns="photo"), {"path": frame[["item", "photo"]], "key": "item"}
    model = fit_images(vit, log, model="ridge", join=[side_table], drop="item")
    assert_export_matches(model, log[:9])
    assert_export_matches(model, rows, exported=True)
    assert_export_matches(model, photos(9, 1), exported=True)
    found = first_output_without(["tokenizers"], [{"photo": cell} for cell in odd_pictures()])
    np.testing.assert_allclose(found, model.predict(rows)["red"], atol=1e-5)
    prepare = runpy.run_path("model_prepare.py")["Preparer"](json.loads(Path("model_inputs.json").read_text("utf-8")))
    with pytest.raises(ValueError, match=r"Column 'photo', row 2: the image 'nowhere\.png' is no file"):
        prepare([{"photo": None}, {"photo": "nowhere.png"}])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "learner", "top_layers"), [(TUNED | {"layers": 1}, SMALL, 2), ({}, "lightgbm", 1)], ids=["tuned", "frozen"]
)
def test_columns_and_folds_share_all_weights_that_no_fold_has_changed(bert, vit, mode, learner, top_layers):
    model = fit_everything(bert, vit, mode, model=learner, folds=2)
    assert_export_matches(model, with_everything(40, 5))
    assert weights_of_shape(12, 16) == 1  # the tokens' embeddings
    assert weights_of_shape(16, 32) == 1 + top_layers


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["prompt", "dense", "mixed", "lower case", "truncated", "t5", "static"])
def test_every_build_of_a_sentence_model_exports(bert, kind):
    assert_export_matches(fit_text(sentence_folder(kind, bert), reviews(60), model="ridge"), TEXT_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tuned-text", "text", "images"])
def test_a_released_model_exports(name):
    folder = ROOT / f"tests/stored/2-released-{name}"
    assert_export_matches(polytask.load(folder), pd.read_parquet(folder / "rows.parquet"))


def with_processor(name, **settings):
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **TINY)).save_pretrained("own")
    getattr(transformers, f"{name}ImageProcessorPil")(**settings).save_pretrained("own")
    return TraceableImages(image_backbone(ImageSettings(model="own"), Rules()), Place(), None)


SQUARE, SHORT = {"height": 16, "width": 16}, {"shortest_edge": 16}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {"size": SQUARE}),
        ("ConvNext", {"size": SHORT}),
        ("Levit", {"size": SHORT, "crop_size": SQUARE}),
        ("MobileViT", {"size": {"shortest_edge": 19}, "crop_size": SQUARE}),
        ("DeiT", {"size": {"height": 13, "width": 13}, "crop_size": SQUARE}),
    ],
)
def test_the_script_gives_exactly_the_pixels_of_the_backbones_processor(name, settings):
    backbone = with_processor(name, **settings)
    picture = Image.fromarray(np.random.default_rng(1).integers(256, size=(45, 101, 3), dtype=np.uint8))
    np.testing.assert_array_equal(PictureFeeder(backbone.recipe).pixels(picture), backbone.reader.pixels(picture))


def test_a_processor_that_the_script_cannot_follow_is_refused():
    backbone = with_processor("Bit", size={"shortest_edge": 20, "longest_edge": 40}, crop_size=SQUARE)
    with pytest.raises(PolytaskError, match="own cannot be exported: its processor does more to a picture"):
        _ = backbone.recipe


@pytest.mark.slow
def test_a_backbone_whose_vectors_depend_on_padding_is_refused_and_nothing_is_written(bert):
    torch.manual_seed(0)
    transformers.AutoTokenizer.from_pretrained(bert, model_max_length=24).save_pretrained("own")
    config = transformers.ConvBertConfig(vocab_size=12, embedding_size=16, initializer_range=0.5, **TINY)
    transformers.ConvBertModel(config).save_pretrained("own")
    with pytest.raises(PolytaskError, match="own cannot be exported: in ONNX, a trial cell in a batch gets a vector"):
        fit_text("own", reviews(60), model="ridge").export("model.onnx")
    assert not list(Path().glob("model*"))
