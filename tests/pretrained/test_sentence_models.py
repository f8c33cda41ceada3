"""A text backbone gives what sentence-transformers gives, frozen or fine-tuned, with or without the hub."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import safetensors.torch
import torch
from backbones import fit_text, reviews, vectors_of
from sentence_folders import sentence_folder
from sentence_transformers import SentenceTransformer

import polytask
from polytask import PolytaskError
from polytask.nn.tuned import tuned_backbones
from polytask.tables.scoring import opened, stream_inputs

TEXTS = ["good", "It was NOT very Good food", "the food " * 40, "photo.png"]
ROWS = pd.DataFrame({"review": [*TEXTS, None], "x": 0})


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


KINDS = ["plain", "dense", "mixed", "prompt", "lower case", "truncated", "t5"]


@pytest.mark.parametrize("kind", [*KINDS, "static"])
def test_a_frozen_backbone_gives_the_librarys_vectors_from_the_saved_model_alone(bert, kind):
    library = SentenceTransformer(sentence_folder(kind, bert))
    expected = torch.cat([library.encode([text], convert_to_tensor=True) for text in TEXTS])
    fit_text("own", reviews(60), model="ridge", run_dir="run")
    for folder in ("own", "cache"):
        shutil.rmtree(folder)
    found = vectors_of(polytask.load("run"), ROWS)
    torch.testing.assert_close(found[:-1], expected)
    assert found[-1].isnan().all()


@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_starts_from_the_librarys_vectors(bert, kind):
    expected = SentenceTransformer(sentence_folder(kind, bert)).encode(TEXTS, convert_to_tensor=True)
    fit_text("own", reviews(60), 1, text={"mode": "finetune", "lr": 1e-12}, run_dir="run")
    for folder in ("own", "cache"):
        shutil.rmtree(folder)
    model = polytask.load("run")
    with opened(ROWS, model.transform, {}, every_row=True) as table:
        tokens = next(stream_inputs(table, model.schema, model.transform))["tokens"]
    vectors, is_missing = tuned_backbones(model.module)[0].vectors(tokens)
    torch.testing.assert_close(vectors[:-1], expected)
    assert is_missing.tolist() == [False] * len(TEXTS) + [True]


def test_a_dense_layer_is_fine_tuned_at_the_backbones_rate(bert):
    before = safetensors.torch.load_file(f"{sentence_folder('dense', bert)}/2_Dense/model.safetensors")
    tuning = {"mode": "finetune", "lr": 1e-4, "warmup": 0}
    model = fit_text("own", text=tuning, ema=0, trainer={"max_steps": 1}, optimizer={"weight_decay": 0})
    after = tuned_backbones(model.module)[0].steps[1].linear.weight.detach()
    assert float((after - before["linear.weight"]).abs().max()) == pytest.approx(1e-4, rel=0.01)


def test_a_tokenizer_that_pads_on_the_left_or_not_at_all_gives_each_text_its_own_vector(bert):
    edit(f"{sentence_folder('plain', bert)}/tokenizer_config.json", pad_token=None, padding_side="left")
    expected = SentenceTransformer(bert).encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(vectors_of(fit_text("own", reviews(60), model="ridge"), ROWS)[:-1], expected)


@pytest.mark.parametrize("lost", [None, "modules.json", "1_Pooling/config.json", "config_sentence_transformers.json"])
def test_without_the_hub_a_backbone_is_read_whole_or_refused(bert, monkeypatch, lost):
    expected = SentenceTransformer(sentence_folder("dense", bert)).encode(TEXTS, convert_to_tensor=True)
    repository, commit = Path("hub/models--maker--tiny").absolute(), "a" * 40
    shutil.copytree("own", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    if lost:
        (repository / "snapshots" / commit / lost).unlink()
        with pytest.raises(PolytaskError, match=f"the hub cannot be reached, and its cache lacks {lost}"):
            fit_text("maker/tiny", reviews(60), model="ridge")
    else:
        model, of_folder = (fit_text(source, reviews(60), model="ridge") for source in ("maker/tiny", "own"))
        torch.testing.assert_close(vectors_of(model, ROWS)[:-1], expected)
        assert model.transform.backbones[0].files == of_folder.transform.backbones[0].files


def with_a_module_of_its_own():
    listed = json.loads(Path("own/modules.json").read_text())
    Path("own/modules.json").write_text(json.dumps([listed[0], listed[1] | {"type": "mine.Pooling"}]))


def without_a_weight():
    weights = safetensors.torch.load_file("own/model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    safetensors.torch.save_file({name: value.clone() for name, value in weights.items()}, "own/model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_a_module_of_its_own, "mine.Pooling"),
        (lambda: edit("own/2_Dense/config.json", activation_function="mine.Swish"), "mine.Swish is code of its own"),
        (without_a_weight, "no weights for encoder.layer.1.output.dense.weight"),
        (Path("own/modules.json").unlink, "no modules.json"),
    ],
    ids=["module", "activation", "weight", "list"],
)
def test_a_backbone_that_would_need_code_or_a_guess_is_refused(bert, spoil, message):
    sentence_folder("dense", bert)
    Path("own/mine.py").write_text("open('ran', 'w')")
    spoil()
    with pytest.raises(PolytaskError, match=f"Cannot use encoder.text.model=own: .*{message}"):
        fit_text("own", reviews(60), model="ridge")
    assert not Path("ran").exists()
