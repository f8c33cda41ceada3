"""A text backbone: from texts to tokens, and from tokens to one vector."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.batch import PADDING
from polytask.core.devices import device_named, device_of
from polytask.pretrained.settings import TextSettings
from polytask.pretrained.store import NO_CODE, Backbone, fetch, library

TOKENIZER = "tokenizer.json"
BATCH_ROWS = 32
POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last"}  # by their stored key
CHARACTERS_PER_TOKEN = 100  # no token is longer, so the rest of a huge text need not be read


def text_backbone(settings: TextSettings) -> Backbone:
    def describe(
        transformers: Any, source: str, model: Any, has_pooler: bool, folder: Path
    ) -> tuple[dict[str, Any], int]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **NO_CODE)
        tokenizer.backend_tokenizer.save(str(folder / TOKENIZER))
        pooling = _settings_file(source, "1_Pooling/config.json") or {}
        marked = [
            name
            for key, name in POOLINGS.items()
            if pooling.get(f"pooling_mode_{key}") or pooling.get("pooling_mode") in (name, key)
        ]
        intended = (_settings_file(source, "sentence_bert_config.json") or {}).get("max_seq_length")
        limits = (
            settings.length,
            intended,
            tokenizer.model_max_length,
            getattr(model.config, "max_position_embeddings", None),
        )
        reading = {
            "length": min(filter(None, limits)),
            "pooling": [*marked, "mean"][0],
            "normalised": any(
                each["type"].endswith("Normalize") for each in _settings_file(source, "modules.json") or ()
            ),
        }
        return reading, pooled(model, reading, torch.tensor([tokenizer("a")["input_ids"]])).shape[1]

    return fetch(settings, "encoder.text", "text", describe)


def _settings_file(source: str, name: str) -> Any:
    """One of those in which sentence-transformers says how to pool. None if the backbone has none."""
    hub, path = library("huggingface_hub", "text"), Path(source, name)
    try:
        return json.loads(
            (path if Path(source).is_dir() else Path(hub.hf_hub_download(source, name))).read_text("utf-8")
        )
    except (FileNotFoundError, hub.errors.EntryNotFoundError):
        return None


def pooled(model: Any, reading: Mapping[str, Any], tokens: Tensor) -> Tensor:
    """From tokens [B, L], filled up with `PADDING`, to vectors [B, width]. A row without any is read as one token."""
    lengths = (tokens != PADDING).sum(1).clamp_min(1)
    tokens = tokens[:, : int(lengths.max())].long()
    mask = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
    states = model(input_ids=tokens.clamp_min(0), attention_mask=mask.long()).last_hidden_state.float()
    match reading["pooling"]:
        case "cls":
            vectors = states[:, 0]
        case "last":
            vectors = states[torch.arange(len(states), device=states.device), lengths - 1]
        case "max":
            vectors = states.masked_fill(~mask[:, :, None], -torch.inf).amax(1)
        case _:
            vectors = (states * mask[:, :, None]).sum(1) / lengths[:, None]
    return torch.nn.functional.normalize(vectors) if reading["normalised"] else vectors


def batches_by_length(tokens: Tensor, rows: int = BATCH_ROWS) -> tuple[Tensor, ...]:
    """The positions of the rows, in batches that need little padding."""
    return (tokens != PADDING).sum(1).argsort(stable=True).split(rows)


class TextReader:
    """Loads the tokenizer and the weights when they are first needed, which with a full cache is never."""

    def __init__(self, backbone: Backbone, model_folder: Path | None) -> None:
        self.backbone, self.model_folder, self.length = backbone, model_folder, backbone.reading["length"]

    @cached_property
    def _tokenizer(self) -> Any:
        file = self.backbone.folder(self.model_folder, [TOKENIZER]) / TOKENIZER
        tokenizer = library("tokenizers", "text").Tokenizer.from_file(str(file))
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.length)
        return tokenizer

    @cached_property
    def _model(self) -> Any:
        return self.backbone.model(self.model_folder).to(device_named("auto"))

    def load(self) -> None:
        """Now, and not for the first text. A fine-tuned backbone's weights are the network's."""
        _ = self._tokenizer, self.backbone.tuning or self._model

    def tokens(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, length]"""
        table = np.full((len(texts), self.length), PADDING, np.int32)
        starts = [text[: self.length * CHARACTERS_PER_TOKEN] for text in texts]
        for row, encoding in zip(table, self._tokenizer.encode_batch_fast(starts), strict=True):
            row[: len(encoding.ids)] = encoding.ids
        return table

    def vectors(self, texts: Sequence[str]) -> Iterator[tuple[int, np.ndarray]]:
        """Each with its text's position."""
        tokens = torch.from_numpy(self.tokens(texts))
        for rows in batches_by_length(tokens):
            with torch.inference_mode():
                found = pooled(self._model, self.backbone.reading, tokens[rows].to(device_of(self._model)))
            yield from zip(rows.tolist(), found.cpu().numpy(), strict=True)
