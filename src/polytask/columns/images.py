"""Defines the role of images, which become a frozen backbone's vector, or pixels for one that is fine-tuned.

Pixels wait in the cache on disk, and a row holds only their key. So memory does not grow with the number of images.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from polytask.columns._backbones import BackboneEncoder, TunedBackbone, fields_of
from polytask.columns.base import ROLES, Role
from polytask.columns.encoding import CellError, FeatureEncoder, Texts
from polytask.columns.fitting import TrainingValues
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.core.features import Feature
from polytask.core.rules import Rules
from polytask.pretrained.cache import KEY_BYTES, Cache, key_of
from polytask.pretrained.images import BATCH_ROWS, PROCESSOR, ImageReader, image_backbone, pooled
from polytask.pretrained.pictures import Cell, PictureError, content_of, decoded, levels_for, levels_in, title_of
from polytask.pretrained.settings import Backbones
from polytask.pretrained.store import Backbone, Place
from polytask.pretrained.traceable import Traceable, TraceableImages

KEY_NUMBERS = KEY_BYTES // 4
MOST_SHIFT = 1 / 16  # of a side, in augmentation
LOOKED_AT = 300  # training pictures, for the range of those that have 16 bits


@ROLES.register("image")
class Image(Role):
    """Takes the columns in `data.image_columns`. Its own input holds the pixels' keys, all 0 for a missing image."""

    parts: ClassVar = {"value": "images"}
    key, input = "image_columns", "images"
    dtype = torch.int32
    takes_files = True
    is_one_value = True

    def backbone_fields(self, backbones: Backbones, rules: Rules) -> dict[str, Any]:
        return fields_of(image_backbone(backbones.image, rules), "images", KEY_NUMBERS)

    def backbone_encoder(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> FeatureEncoder:
        return ImageEncoder(feature, backbone, place)

    def traceable(self, backbone: Backbone, place: Place, tuned: Any) -> Traceable:
        return TraceableImages(backbone, place, tuned and tuned.model)

    def fit_for_backbone(self, feature: Feature, values: TrainingValues, rules: Rules) -> Feature:
        levels = levels_in(values.some(LOOKED_AT)) if rules.reads_backbones_whole else None
        return feature.replace(fitted=feature.fitted | {"levels": levels}) if levels else feature

    def layer(self, features: Sequence[Feature], options: LayerOptions) -> InputLayer:
        return TunedImages(features, options)

    def plain_columns(self, features: Sequence[Feature], levels: int, gaps: Sequence[int]) -> PlainColumns:
        return PlainColumns([])


def _cache_for(backbone: Backbone) -> Cache:
    recipe = ["pixels", backbone.files[PROCESSOR]] if backbone.tuning else ["vectors", backbone.digest]
    return Cache([*recipe, backbone.reading])


@contextmanager
def _naming(cells: Texts, at: int) -> Iterator[Cell]:
    cell = cells.values[at]
    try:
        yield cell
    except PictureError as error:
        raise CellError(cells, at, f"{title_of(cell)} {error}") from None


class ImageEncoder(BackboneEncoder):
    def __init__(self, feature: Mapping[str, Any], backbone: Backbone, place: Place) -> None:
        super().__init__(feature, backbone)
        self.reader, self.cache = ImageReader(backbone, place), _cache_for(backbone)
        fitted_levels = feature["fitted"].get("levels")
        self.levels = levels_for(feature["fitted"], backbone.reading)
        self._key_suffix = repr(fitted_levels).encode() if fitted_levels else b""  # columns share the cache

    def __call__(self, cells: Texts) -> np.ndarray:
        filled, keys = [at for at, cell in enumerate(cells.values) if cell], []
        for at in filled:
            with _naming(cells, at) as cell:
                keys.append(key_of(content_of(cell) + self._key_suffix))
        self.note(cells, filled, keys)

        def work(new: list[int]) -> Iterator[tuple[int, np.ndarray]]:
            for batch in (new[start : start + BATCH_ROWS] for start in range(0, len(new), BATCH_ROWS)):
                pixels = np.stack([self._pixels(cells, filled[at]) for at in batch])
                yield from zip(batch, pixels if self.is_tuned else self.reader.vectors(pixels), strict=True)

        table = np.full(
            (len(cells.values), self.feature["items"]), np.int32(0) if self.is_tuned else np.float32(np.nan)
        )
        if keys:
            self.cache.fill(keys, work, "Encoding images")
            table[filled] = (
                [np.frombuffer(key, "<i4") for key in keys] if self.is_tuned else self.cache.read(keys, np.float32)
            )
        return np.asarray(table[cells.positions])

    def _pixels(self, cells: Texts, at: int) -> np.ndarray:
        with _naming(cells, at) as cell:
            return self.reader.pixels(decoded(content_of(cell), self.levels))


class TunedImages(TunedBackbone):
    def vectors(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        batches = [cells] if self.training else cells.split(BATCH_ROWS)
        found = [pooled(self.model, self.backbone.reading, self._pixels(keys)) for keys in batches]
        return torch.cat(found), ~cells.any(1)

    def _pixels(self, cells: Tensor) -> Tensor:
        size, keys = self.backbone.reading["size"], cells.cpu().numpy().astype("<i4")
        pixels, filled = np.zeros((len(keys), 3 * size * size), np.uint8), keys.any(1)
        if filled.any():
            pixels[filled] = _cache_for(self.backbone).read([key.tobytes() for key in keys[filled]], np.uint8)
        pictures = torch.from_numpy(pixels).view(-1, 3, size, size)
        if self.training and self.tuning["augment"]:
            pictures = _augmented(pictures, self.tuning.get("mirror", True))
        return pictures.to(cells.device)


def _augmented(pictures: Tensor, mirrors: bool) -> Tensor:
    """Shifts each picture a little, with its edge repeated. With `mirrors`, it also mirrors half of them."""
    size = pictures.shape[2]
    most = round(MOST_SHIFT * size)
    rows, columns = (torch.arange(size) + torch.randint(-most, most + 1, (2, len(pictures), 1))).clamp(0, size - 1)
    if mirrors:
        columns = torch.where(torch.rand(len(pictures), 1) < 0.5, columns.flip(1), columns)
    shifted = pictures.gather(2, rows[:, None, :, None].expand_as(pictures))
    return shifted.gather(3, columns[:, None, None, :].expand_as(pictures))
