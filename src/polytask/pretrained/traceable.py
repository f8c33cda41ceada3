"""Restates backbones as modules that trace to ONNX, each with the recipe for its `Feeder` and a probe to check both."""

import copy
import io
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.batch import PADDING
from polytask.core.errors import PolytaskError
from polytask.pretrained import images, text
from polytask.pretrained.feeding import Feeder, PictureFeeder, TextFeeder
from polytask.pretrained.pictures import MOST_ASPECT
from polytask.pretrained.sentences import MODULES, is_static, is_transformer
from polytask.pretrained.store import Backbone, Place, library, quiet_transformers

PROBE_TEXTS = (
    "good",
    text.PROBE,
    "Café №5 costs 3,50 €;\tit's  Über-fine!\n很好 🙂\n",
    "The food was not bad, and it came in time. " * 3,
)
LEVIT_MARGIN = 256 / 224  # by which some processors enlarge a picture before they crop it, without saying so


def refusal(backbones: Sequence[Backbone], reason: str) -> PolytaskError:
    return PolytaskError(
        f"The backbone {' or '.join(backbone.source for backbone in backbones)} cannot be exported: {reason}. "
        "Use `polytask serve` or polytask.load for this model, or train it with another backbone."
    )


class Traceable(nn.Module):
    """Maps what its `feeder` has stacked to vectors [cells, width], with no step that depends on a tensor's values."""

    feeder: ClassVar[type[Feeder]]
    free_axes: ClassVar[dict[int, str]] = {}  # of a cell, by the names of their sizes

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    @cached_property
    def recipe(self) -> dict[str, Any]:
        raise NotImplementedError

    def example(self) -> Tensor:
        """Returns a cell to trace with."""
        raise NotImplementedError

    def probe(self) -> tuple[list[Any], np.ndarray]:
        """Returns a few raw cells, and the vectors that `predict` works out for them."""
        raise NotImplementedError

    def is_blank(self, cells: Tensor) -> Tensor:
        """Marks the cells that count as missing although they were given."""
        return torch.zeros(cells.shape[0], dtype=torch.bool)


class TraceableText(Traceable):
    """Takes the transformer and its steps if they are `tuned`, and otherwise loads the frozen ones."""

    feeder = TextFeeder
    free_axes: ClassVar = {0: "length"}

    def __init__(self, backbone: Backbone, place: Place, tuned: tuple[nn.Module, nn.Sequential] | None) -> None:
        super().__init__(backbone)
        self.reader, self.prompt_length = text.TextReader(backbone, place), backbone.reading.get("prompt_length", 0)
        self.is_read_by_library = not tuned and MODULES in backbone.files
        parts: Any = tuned or self.reader.model
        first, *steps = parts
        self.is_static = is_static(first)
        self.steps = nn.Sequential(*steps) if self.is_read_by_library else steps[0]
        if self.is_static:
            self.model = first.embedding
        elif is_transformer(first) or not self.is_read_by_library:
            self.model = _with_plain_attention(first.model if self.is_read_by_library else first, backbone)
        else:
            raise refusal([backbone], f"it starts with {type(first).__name__}, not a transformer or a static embedding")

    @cached_property
    def recipe(self) -> dict[str, Any]:
        reading = self.backbone.reading
        return {
            "tokenizer": self._tokenizer().to_str(),
            "special_tokens": not self.is_static,
            "prompt": reading.get("prompt", ""),
            "characters": reading["length"] * text.CHARACTERS_PER_TOKEN,
            "least_length": self.prompt_length + 1,
        }

    def _tokenizer(self) -> Any:
        if not self.is_read_by_library:
            return self.reader.tokenizer
        model = self.reader.model
        if self.is_static:
            return model.tokenizer
        if not hasattr(model.tokenizer, "backend_tokenizer"):
            raise refusal([self.backbone], "its tokenizer is Python code, which the `tokenizers` package cannot run")
        tokenizer = library("tokenizers", "text").Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.enable_truncation(model.max_seq_length, direction=model.tokenizer.truncation_side)
        return tokenizer

    def example(self) -> Tensor:
        return torch.zeros(min(self.prompt_length + 7, self.backbone.reading["length"]), dtype=torch.int32)

    def probe(self) -> tuple[list[Any], np.ndarray]:
        texts = [*PROBE_TEXTS, "It was very good. " + "the bad food " * self.backbone.reading["length"]]
        if not self.backbone.tuning:  # each alone, since no text's vector may depend on its neighbours
            return texts, np.stack([vector for one in texts for _, vector in self.reader.vectors([one])])
        rows = torch.from_numpy(self.reader.tokens(texts)).split(1)
        vectors = torch.cat([text.pooled(self.model, self.steps, self.backbone.reading, row) for row in rows])
        return texts, vectors[:, : self.backbone.width].numpy()

    def is_blank(self, cells: Tensor) -> Tensor:
        return cells[:, 0] == PADDING if self.backbone.tuning else super().is_blank(cells)

    def forward(self, tokens: Tensor) -> Tensor:
        is_token, ids = tokens != PADDING, tokens.clamp_min(0).long()
        if self.is_static:
            shares = is_token / is_token.sum(1, keepdim=True).clamp_min(1)
            features = {"sentence_embedding": (self.model.weight[ids] * shares[:, :, None]).sum(1)}
        else:
            positions = torch.arange(tokens.shape[1])
            is_read = is_token | (positions <= self.prompt_length)  # so that no row is all masked
            is_pooled = is_token if self.is_read_by_library else is_read
            if not all(getattr(step, "include_prompt", True) for step in self.steps):
                is_pooled = is_pooled & (positions >= self.prompt_length)  # the library's own way cannot be traced
            features = text.token_features(self.model, ids, is_read.long()) | {"attention_mask": is_pooled.long()}
        return torch.as_tensor(self.steps(features)["sentence_embedding"])[:, : self.backbone.width]


class TraceableImages(Traceable):
    """Takes the model if it is `tuned`, and otherwise loads the frozen one."""

    feeder = PictureFeeder

    def __init__(self, backbone: Backbone, place: Place, tuned: nn.Module | None) -> None:
        super().__init__(backbone)
        self.reader = images.ImageReader(backbone, place)
        self.model = _with_plain_attention(self.reader.model if tuned is None else tuned, backbone)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """Tries the usual readings of the processor's settings, for one that gives exactly its pixels."""
        stated, size = self.reader.processor.to_dict(), self.backbone.reading["size"]
        sides = [side for side in dict(stated.get("size") or {}).values() if side] + [size]
        sides += [int(side / share) for side in sides if (share := stated.get("crop_pct"))]
        sides += [int(LEVIT_MARGIN * side) for side in sides]
        shapes = [(size, size), (3 * size + 1, 2 * size + 5), (size + 2, 4 * size + 3), (13, 7), (3, 3 * MOST_ASPECT)]
        pairs = [(picture, self.reader.pixels(picture)) for picture in map(_noise, shapes)]
        resampling = int(stated.get("resample") or 0)
        for side, keeps_aspect, channels in product(dict.fromkeys(sides), (True, False), ([0, 1, 2], [2, 1, 0])):
            recipe = {"short_side": side, "keeps_aspect": keeps_aspect, "channels": channels}
            feeder = PictureFeeder(recipe | {"resampling": resampling, "reading": self.backbone.reading})
            if all(np.array_equal(feeder.pixels(picture), pixels) for picture, pixels in pairs):
                return dict(feeder.recipe)
        raise refusal([self.backbone], "its processor does more to a picture than resize it and crop its middle")

    def example(self) -> Tensor:
        size = self.backbone.reading["size"]
        return torch.zeros(3, size, size, dtype=torch.uint8)

    def probe(self) -> tuple[list[Any], np.ndarray]:
        pictures = [_noise(shape) for shape in ((9, 14), (61, 40), (300, 300))]
        files = [io.BytesIO() for _ in pictures]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file, "PNG")
        vectors = [self(torch.from_numpy(self.reader.pixels(picture))[None]) for picture in pictures]
        return [file.getvalue() for file in files], torch.cat(vectors).numpy()

    def forward(self, pixels: Tensor) -> Tensor:
        return images.pooled(self.model, self.backbone.reading, pixels.float())


def _with_plain_attention(model: Any, backbone: Backbone) -> Any:
    """Returns a copy on the same weights that spells its attention out. The fused one fails to trace with a bias."""
    plain = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    with quiet_transformers(backbone.extra):
        plain.set_attn_implementation("eager")
    return plain


def _noise(shape: tuple[int, int]) -> Any:
    return library("PIL.Image", "images").fromarray(
        np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1")
    )
