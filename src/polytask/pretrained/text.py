"""Runs a text backbone, from texts to tokens and from tokens to one vector.

sentence-transformers encodes the texts of a frozen backbone. A fine-tuned one is a layer of a network, whose input is a
tensor of tokens, so there the library's steps are run on those.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import PADDING
from polytask.core.files import damaged
from polytask.core.rules import Rules
from polytask.pretrained.sentences import (
    MODULES,
    built_steps,
    checked_sentence_model,
    described_steps,
    is_transformer,
    save_sentence_model,
    sentence_model,
    settings_file,
)
from polytask.pretrained.settings import TextSettings
from polytask.pretrained.store import NO_CODE, Backbone, Place, fetch, library, load_checked, quiet_transformers

TOKENIZER = "tokenizer.json"
BATCH_ROWS = 32
CHARACTERS_PER_TOKEN = 100  # no token is longer, so the rest of a huge text need not be read
PROBE = "It was NOT very Good"
# For a backbone without `Rules.reads_backbones_whole`: its one pooling, by the library's name for it
POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}


def text_backbone(settings: TextSettings, rules: Rules) -> Backbone:
    save = _save_whole if rules.reads_backbones_whole else _save_transformer
    return fetch(settings, "encoder.text", "text", partial(save, settings))


def _save_whole(settings: TextSettings, _: Any, source: str, folder: Path) -> tuple[dict[str, Any], int]:
    model = checked_sentence_model(source)
    length = int(min(settings.length, model.max_seq_length or settings.length))
    if is_transformer(model[0]):
        model.max_seq_length = length
    save_sentence_model(model, folder)
    prompt = model.prompts.get(model.default_prompt_name) or ""
    features = model.preprocess([PROBE], prompt=prompt)
    reading = {
        "length": length,
        "prompt": prompt,
        "prompt_length": features.get("prompt_length", 0),
        "steps": described_steps(model),
    }
    vector = model.encode([PROBE], convert_to_tensor=True, show_progress_bar=False)
    if settings.is_tuned:
        if not is_transformer(model[0]):
            raise ValueError("it has no transformer to fine-tune, so it needs mode=features")
        model.tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
        tokens = torch.from_numpy(_tokens(_tokenizer_in(folder, length), reading, [PROBE]))
        own = pooled(model[0].model, nn.Sequential(*list(model)[1:]), reading, tokens)[:, : vector.shape[1]]
        if settings_file(source, MODULES) and not torch.allclose(own, vector, atol=1e-4):
            raise ValueError("it reads more than a text's tokens, so it needs mode=features")
    return reading, vector.shape[1]


def _save_transformer(
    settings: TextSettings, transformers: Any, source: str, folder: Path
) -> tuple[dict[str, Any], int]:
    """Saves the files that a run without `Rules.reads_backbones_whole` began with, and must find again."""
    model, _ = load_checked(transformers.AutoModel, source)
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **NO_CODE)
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
    stated = settings_file(source, "1_Pooling/config.json") or {}
    poolings = [
        name
        for key, name in POOLINGS.items()
        if stated.get(f"pooling_mode_{key}") or stated.get("pooling_mode") in (name, key)
    ]
    intended = (settings_file(source, "sentence_bert_config.json") or {}).get("max_seq_length")
    limits = (
        settings.length,
        intended,
        tokenizer.model_max_length,
        getattr(model.config, "max_position_embeddings", 0),
    )
    reading = {
        "length": min(filter(None, limits)),
        "pooling": [*poolings, "mean"][0],
        "normalised": any(module["type"].endswith("Normalize") for module in settings_file(source, MODULES) or ()),
    }
    return reading, model(torch.tensor([tokenizer("a")["input_ids"]])).last_hidden_state.shape[2]


def untrained_steps(backbone: Backbone) -> nn.Sequential:
    """Returns what turns the transformer's outputs into one vector."""
    reading = backbone.reading
    if "steps" in reading:
        return built_steps(reading["steps"])
    mode = "lasttoken" if reading["pooling"] == "last" else reading["pooling"]
    pooling = {"name": "Pooling", "settings": {"embedding_dimension": backbone.width, "pooling_mode": mode}}
    return built_steps([pooling, {"name": "Normalize", "settings": {}}] if reading["normalised"] else [pooling])


def pretrained_parts(backbone: Backbone, model_folder: Path | None) -> tuple[nn.Module, nn.Sequential]:
    """Returns the transformer and the steps after it, with their pretrained weights."""
    if MODULES not in backbone.files:
        return backbone.model(model_folder), untrained_steps(backbone)
    first, *steps = _saved_model(backbone, model_folder)
    return first.model, nn.Sequential(*steps)


def _saved_model(backbone: Backbone, model_folder: Path | None) -> Any:
    folder = backbone.folder(model_folder, list(backbone.files))
    with quiet_transformers("text"):
        try:
            return sentence_model(str(folder), local_files_only=True)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise damaged(folder, error) from None


def pooled(model: Any, steps: nn.Module, reading: Mapping[str, Any], tokens: Tensor) -> Tensor:
    """Maps tokens [B, L], filled up with `PADDING`, to vectors [B, width]. A row without any is read as padding."""
    prompt_length = reading.get("prompt_length", 0)
    lengths = (tokens != PADDING).sum(1).clamp_min(prompt_length + 1)
    tokens = tokens[:, : int(lengths.max())].long()
    mask = (torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]).long()
    features = token_features(model, tokens.clamp_min(0), mask) | {"prompt_length": prompt_length}
    return torch.as_tensor(steps(features)["sentence_embedding"])


def token_features(model: Any, ids: Tensor, mask: Tensor) -> dict[str, Any]:
    """Runs the transformer, and returns what the steps after it take."""
    found = model(input_ids=ids, attention_mask=mask)
    return {
        "token_embeddings": found.last_hidden_state.float(),
        "all_layer_embeddings": found.get("hidden_states"),
        "attention_mask": mask,
    }


def batches_by_length(tokens: Tensor, rows: int = BATCH_ROWS) -> tuple[Tensor, ...]:
    """Returns the positions of the rows, in batches that need little padding."""
    return (tokens != PADDING).sum(1).argsort(stable=True).split(rows)


def _tokenizer_in(folder: Path, length: int) -> Any:
    tokenizer = library("tokenizers", "text").Tokenizer.from_file(str(folder / TOKENIZER))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    return tokenizer


def _start_of(text: str, reading: Mapping[str, Any]) -> str:
    return text[: reading["length"] * CHARACTERS_PER_TOKEN]


def _tokens(tokenizer: Any, reading: Mapping[str, Any], texts: Sequence[str]) -> np.ndarray:
    table = np.full((len(texts), reading["length"]), PADDING, np.int32)
    prompted = [reading.get("prompt", "") + _start_of(text, reading) for text in texts]
    for row, encoding in zip(table, tokenizer.encode_batch_fast(prompted), strict=True):
        row[: len(encoding.ids)] = encoding.ids
    return table


class TextReader:
    """Loads the tokenizer and the weights when they are first needed, which with a full cache is never."""

    def __init__(self, backbone: Backbone, place: Place) -> None:
        self.backbone, self.place, self.reading = backbone, place, backbone.reading

    @cached_property
    def tokenizer(self) -> Any:
        return _tokenizer_in(self.backbone.folder(self.place.model_folder, [TOKENIZER]), self.reading["length"])

    @cached_property
    def model(self) -> Any:
        """Loads the library's whole model, or else the two `pretrained_parts`."""
        if MODULES in self.backbone.files:
            return _saved_model(self.backbone, self.place.model_folder).to(self.place.device)
        return nn.ModuleList(pretrained_parts(self.backbone, self.place.model_folder)).to(self.place.device)

    def load(self) -> None:
        """Loads now what the first text would load. A fine-tuned backbone's weights are the network's."""
        _ = self.tokenizer if self.backbone.tuning else self.model

    def tokens(self, texts: Sequence[str]) -> np.ndarray:
        """Returns an array [texts, length]."""
        return _tokens(self.tokenizer, self.reading, texts)

    def vectors(self, texts: Sequence[str]) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each text's position and its vector."""
        if TOKENIZER in self.backbone.files:
            batches = batches_by_length(torch.from_numpy(self.tokens(texts)))
        else:
            batches = torch.tensor([len(text) for text in texts]).argsort(stable=True).split(BATCH_ROWS)
        for rows in (batch.tolist() for batch in batches):
            yield from zip(rows, self._encoded([texts[row] for row in rows]), strict=True)

    def _encoded(self, texts: Sequence[str]) -> np.ndarray:
        model = self.model
        if MODULES in self.backbone.files:
            starts = [_start_of(text, self.reading) for text in texts]
            found = model.encode(starts, batch_size=BATCH_ROWS, convert_to_tensor=True, show_progress_bar=False)
        else:
            with torch.inference_mode():
                tokens = torch.from_numpy(self.tokens(texts)).to(self.place.device)
                found = pooled(model[0], model[1], self.reading, tokens)
        return np.asarray(found.float().cpu().numpy())
