"""Defines the role of free text: hashed n-grams, a frozen backbone's vector, or tokens for a fine-tuned one."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from polytask.columns._backbones import BackboneEncoder, TunedBackbone, fields_of
from polytask.columns._ngrams import BagOfNgrams, CommonWords, NgramEncoder, with_ngrams
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.columns.fitting import FitOptions, TrainingValues
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.core.batch import PADDING
from polytask.core.features import Feature
from polytask.core.rules import Rules
from polytask.pretrained.cache import Cache, key_of
from polytask.pretrained.settings import Backbones
from polytask.pretrained.store import Backbone, Place
from polytask.pretrained.text import (
    TextReader,
    batches_by_length,
    pooled,
    pretrained_parts,
    text_backbone,
    untrained_steps,
)
from polytask.pretrained.traceable import Traceable, TraceableText

TRAINING_ROWS = 16  # of a batch go through the backbone at a time, each with others of about its length


@ROLES.register("text")
class Text(Role):
    """Takes the columns in `data.text`. Its own input holds the n-grams."""

    parts: ClassVar = {"value": "ngrams"}
    example = ("The parcel never came.", "It came late, and dented", "Fine, as described", "很好，非常满意")
    key, input = "text", "ngrams"
    dtype = torch.int32
    encoder = NgramEncoder
    blank = PADDING
    is_one_value = True

    def backbone_fields(self, backbones: Backbones, rules: Rules) -> dict[str, Any]:
        if not backbones.text.model:
            return {}
        backbone = text_backbone(backbones.text, rules)
        return fields_of(backbone, "tokens", backbone.reading["length"])

    def backbone_encoder(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> FeatureEncoder:
        return PretrainedTextEncoder(feature, backbone, place)

    def traceable(self, backbone: Backbone, place: Place, tuned: Any) -> Traceable:
        return TraceableText(backbone, place, tuned and (tuned.model, tuned.steps))

    def fit(self, feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
        return with_ngrams(feature, values, options)

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return BagOfNgrams(features, options)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return CommonWords(features)

    def tree_columns(self, features: Sequence[Feature], x: Tensor) -> Tensor:
        return CommonWords(features)(x)


@ROLES.register("tokens")
class Tokens(Role):
    """Owns the input that a text fills when its backbone is fine-tuned. No column has this role."""

    parts: ClassVar = {}
    input = "tokens"
    dtype = torch.int32
    blank = PADDING
    is_one_value = True

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return TunedText(features, options)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return PlainColumns([])


class PretrainedTextEncoder(BackboneEncoder):
    def __init__(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> None:
        super().__init__(feature, backbone)
        self.reader = TextReader(backbone, place)
        self.cache = Cache(["vectors", backbone.digest, backbone.reading])

    def __call__(self, cells: Texts) -> np.ndarray:
        filled = [at for at, text in enumerate(cells.values) if text]
        texts = [str(cells.values[at]) for at in filled]
        keys = [key_of(text.encode()) for text in texts]
        self.note(cells, filled, keys)
        blank = np.int32(PADDING) if self.is_tuned else np.float32(np.nan)
        table = np.full((len(cells.values), self.feature["items"]), blank)
        if texts:
            table[filled] = self.reader.tokens(texts) if self.is_tuned else self._vectors(texts, keys)
        return np.asarray(table[cells.positions])

    def _vectors(self, texts: list[str], keys: list[bytes]) -> np.ndarray:
        def work(new: list[int]) -> Any:
            return ((new[at], vector) for at, vector in self.reader.vectors([texts[at] for at in new]))

        self.cache.fill(keys, work, "Encoding texts")
        return self.cache.read(keys, np.float32)


class TunedText(TunedBackbone):
    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__(features, options)
        self.steps = untrained_steps(self.backbone)

    def load_pretrained(self) -> None:
        model, steps = pretrained_parts(self.backbone, None)
        self.model.load_state_dict(model.state_dict())
        self.steps.load_state_dict(steps.state_dict())

    def vectors(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        batches = batches_by_length(cells, TRAINING_ROWS) if self.training else batches_by_length(cells)
        found = torch.cat([pooled(self.model, self.steps, self.backbone.reading, cells[rows]) for rows in batches])
        return found[torch.cat(batches).argsort(), : self.backbone.width], cells[:, 0] == PADDING
