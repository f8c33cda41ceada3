"""Vectors, text and images. The backbones are tiny and untrained; tests/test_real_backbones.py has real ones."""

import base64
import io
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image
from serving import ask, in_a_thread
from support import assert_export_matches, prepared, quick_fit

import polytask
from polytask import PolytaskError
from polytask.columns._ngrams import words_of
from polytask.data.scoring import opened, stream_inputs
from polytask.pretrained import cache, images, pictures, text

WORDS = ["good", "bad", "very", "not", "it", "was", "fine", "the", "food"]
SMALL = {"name": "shared_bottom", "hidden": [16], "tower": [8]}
TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYTASK_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder, tokens = tmp_path_factory.mktemp("bert"), ["[PAD]", "[UNK]", "[CLS]", *WORDS]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({each: at for at, each in enumerate(tokens)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(tokens), intermediate_size=32, max_position_embeddings=24, **TINY)
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=16, patch_size=8, **TINY)).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}
    transformers.BitImageProcessorPil(**sizes).save_pretrained(folder)
    return str(folder)


def reviews(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    texts = pd.Series([" ".join(rng.choice(WORDS, rng.integers(1, 7))) for _ in range(rows)])
    labels = {"liked": texts.str.contains("good"), "long": texts.str.count(" ")}
    return pd.DataFrame({"review": texts.mask(rng.random(rows) < 0.03), "x": rng.normal(size=rows), **labels})


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photos(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    colours = rng.integers(0, 200, (rows, 3))
    pixels = (colours[:, None, None] + rng.integers(0, 55, (rows, 20, 26, 3))).astype(np.uint8)
    cells = [None, *(encoded(Image.fromarray(each)) for each in pixels[1:])]
    return pd.DataFrame({"photo": cells, "red": colours[:, 0] > colours[:, 2], "green": colours[:, 1] * 1.0})


def fit_text(backbone, frame=None, epochs=3, text=(), **settings):
    frame, encoder = reviews() if frame is None else frame, {"text": {"model": backbone, **dict(text)}}
    tasks = ["liked", {"name": "long", "kind": "regression"}]
    return quick_fit(frame, tasks=tasks, epochs=epochs, text="review", encoder=encoder, **{"model": SMALL} | settings)


def fit_images(backbone, frame=None, epochs=3, image=(), **settings):
    frame, encoder = photos() if frame is None else frame, {"image": {"model": backbone, **dict(image)}}
    return quick_fit(
        frame, ["red", "green"], epochs, image_columns="photo", encoder=encoder, **{"model": SMALL} | settings
    )


def vectors_of(model, rows):
    with opened(rows, model.transform, {}, every_row=True) as table:
        return torch.cat([each["vectors"] for each in stream_inputs(table, model.schema, model.transform)])


# Vectors


def with_vectors(rows=200):
    x = np.random.default_rng(0).normal(size=(rows, 5)).astype(np.float32)
    return pd.DataFrame({"v": [None, *x[1:]], "y": x[:, 0] - x[:, 3]})


@pytest.mark.parametrize(
    "spelt",
    [
        lambda v: v.tolist(),
        lambda v: json.dumps(v.tolist()),
        lambda v: f"[{' '.join(map(str, v))}]",
        lambda v: ";".join(map(str, v)).replace(".", ","),
    ],
    ids=["lists", "json", "numpy", "decimal commas"],
)
def test_a_vector_is_one_feature_however_it_is_spelt(spelt, request):
    frame = with_vectors()
    named = {"vectors": "v"} if "commas" in request.node.name else {}
    data = prepared(frame.assign(v=frame.v.map(spelt, na_action="ignore")), targets="y", **named)
    assert [(each.role, each.items) for each in data.schema.features] == [("vector", 5)]
    expected = np.stack([np.full(5, np.nan), *frame.v[1:]])[data.train.ids]
    np.testing.assert_array_equal(data.train.rows.inputs["vectors"], expected)


def test_rows_of_bits_are_vectors_and_other_whole_numbers_are_lists():
    numbers = np.random.default_rng(0).integers(0, 9, (60, 6))
    frame = pd.DataFrame({"bits": list(numbers % 2), "ids": list(numbers), "y": numbers[:, 0] / 2})
    frame["band"] = ["[0.5, 1.5)", "[1.5, 2.5)"] * 30
    assert prepared(frame, targets="y").transform.columns == {"band": "categorical", "bits": "vector", "ids": "list"}


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1.5, 2]", "it has 2 numbers, where the others have 5"),
        ("[1, 2, ..., 5]", "is not a list of numbers"),
        ("[1, 2, 3, 4, inf]", "infinite"),
    ],
)
def test_a_wrong_vector_is_refused_with_its_row(cell, message):
    frame = with_vectors().assign(v=lambda rows: rows.v.map(lambda v: json.dumps(v.tolist()), na_action="ignore"))
    frame.loc[41, "v"] = cell
    with pytest.raises(PolytaskError, match=f"Column 'v', data row 42: .*{message}"):
        prepared(frame, targets="y", vectors="v")


def test_a_linear_model_of_vectors_is_explained_exactly_and_exported():
    frame = with_vectors()
    model = quick_fit(frame, "y", model="ridge")
    np.testing.assert_allclose(model.explain(frame[1:])["y"].sum(axis=1), model.predict(frame[1:]).y, atol=1e-6)
    assert model.evaluate(frame[1:])["tasks"]["y"]["r2"] > 0.98
    assert_export_matches(model, frame[:9])


# N-grams


def test_words_are_found_in_any_script():
    assert words_of("Don’t ＢＵＹ café!很好 हिन्दी") == ["don't", "buy", "café", "!", "很", "好", "हिन्दी"]


@pytest.mark.parametrize("model", [SMALL, "lightgbm"], ids=["network", "trees"])
def test_ngrams_tell_the_order_of_chinese_characters(model):
    rng = np.random.default_rng(0)
    liked, filler = rng.random(600) < 0.5, lambda: "".join(rng.choice(list("我们这个东西的是了"), 6))
    frame = pd.DataFrame({"t": [filler() + ("好不" if each else "不好") + filler() for each in liked], "liked": liked})
    assert quick_fit(frame, "liked", 10, text="t", model=model).metrics["test"]["liked"]["auc"] > 0.97


def test_free_text_stays_out_with_a_note(cli):
    reviews().assign(review=lambda rows: rows.review + rows.x.map(" {}".format)).to_csv("t.csv", index=False)
    _, printed, _ = cli("train", "data=table", "data.path=t.csv", "data.targets=[liked]", "model=ridge", "logger=csv")
    assert "dropped: row id or free text" in printed and "data.text=[review]" in printed


# Frozen backbones


@pytest.mark.parametrize("pooling", [None, "cls_token", "max_tokens", "lasttoken"])
def test_a_text_is_pooled_as_its_backbone_says_whatever_its_neighbours(bert, pooling):
    shutil.copytree(bert, "own")
    if pooling:
        Path("own/1_Pooling").mkdir()
        Path("own/1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
        Path("own/modules.json").write_text('[{"type": "sentence_transformers.models.Normalize"}]')
    texts = ["good", "it was not very good food", "the food " * 40]
    found = vectors_of(fit_text("own", reviews(60), model="ridge"), pd.DataFrame({"review": [*texts, None], "x": 0}))
    model, tokenizer = transformers.AutoModel.from_pretrained(bert), transformers.AutoTokenizer.from_pretrained(bert)
    for alone, vector in zip(texts, found, strict=False):
        states = model(**tokenizer(alone, return_tensors="pt", truncation=True, max_length=24)).last_hidden_state[0]
        expected = {"cls_token": states[0], "max_tokens": states.amax(0), "lasttoken": states[-1]}.get(pooling)
        torch.testing.assert_close(vector, states.mean(0) if expected is None else expected / expected.norm())
    assert found[-1].isnan().all()


def test_each_text_is_encoded_once_and_a_kill_keeps_what_was_done(bert, monkeypatch):
    seen, pooled = [], text.pooled

    def counted(model, reading, tokens):
        if len(seen) == 3 and not Path("killed").exists():
            Path("killed").touch()
            raise KeyboardInterrupt
        seen.append(len(tokens))
        return pooled(model, reading, tokens)

    monkeypatch.setattr(text, "pooled", counted)
    monkeypatch.setattr(cache, "COMMIT_SECONDS", -1)
    with pytest.raises((KeyboardInterrupt, PolytaskError)):
        fit_text(bert, model="ridge")
    for _ in range(2):
        fit_text(bert, model="ridge")
    assert sum(seen) == reviews().review.nunique() + 3  # each run tries the backbone on one text
    fit_text(bert, model="ridge", text={"length": 4})
    assert len(list(Path("cache/encoded").iterdir())) == 2


def test_folds_share_one_backbone_and_the_saved_model_needs_nothing_else(bert):
    shutil.copytree(bert, "source")
    expected = fit_text("source", folds=2, run_dir="run").predict(reviews(20, 1))
    assert [len(list(Path("run").rglob(name))) for name in ("model.safetensors", "tokenizer.json")] == [1, 1]
    polytask.load("run").save("saved")
    for folder in ("source", "cache", "run"):
        shutil.rmtree(folder)
    assert {file.suffix for file in Path("saved").rglob("*.*")} == {".json", ".safetensors"}
    pd.testing.assert_frame_equal(polytask.load("saved").predict(reviews(20, 1)), expected, atol=1e-5)
    with pytest.raises(PolytaskError, match="An export cannot hold the backbone source"):
        polytask.load("saved").export("model.onnx")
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


def test_grey_alpha_and_rotation_become_plain_rgb():
    grey = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
    upright = np.dstack([grey] * 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    for content in (
        encoded(Image.fromarray(grey)),
        encoded(Image.fromarray(grey.astype(np.uint16) * 257)),
        encoded(Image.fromarray(upright), "WEBP", lossless=True),
        encoded(Image.fromarray(np.rot90(grey)), "JPEG", exif=exif, quality=100),
        encoded(Image.fromarray(np.dstack([0 * upright, 255 - grey]))),  # black, on white that shows through
    ):
        np.testing.assert_allclose(np.asarray(pictures.decoded(content), int), upright, atol=2)


# Fine-tuning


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
