"""An image backbone: from a picture to its pixels, and from pixels to one vector."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.devices import device_named, device_of
from polytask.pretrained.settings import ImageSettings
from polytask.pretrained.store import NO_CODE, Backbone, fetch, library, quiet_transformers

PROCESSOR = "preprocessor_config.json"
BATCH_ROWS = 32


def image_backbone(settings: ImageSettings) -> Backbone:
    def describe(
        transformers: Any, source: str, model: Any, has_pooler: bool, folder: Path
    ) -> tuple[dict[str, Any], int]:
        picture = library("PIL.Image", "images").new("RGB", (48, 32))
        processor = _processor(transformers, source)
        if settings.size:
            factor = settings.size / _pixels(processor, picture).shape[1]
            stored = processor.to_dict()
            sizes = {key: stored[key] for key in ("size", "crop_size") if stored.get(key)}
            scaled = {key: {side: round(factor * size) for side, size in each.items()} for key, each in sizes.items()}
            processor = _processor(transformers, source, **scaled)
        processor.save_pretrained(folder)
        pixels = _pixels(processor, picture)
        if pixels.shape[1] != pixels.shape[2]:
            raise ValueError("it does not bring all images to one size")
        is_normalised = getattr(processor, "do_normalize", False)
        reading = {
            "size": pixels.shape[1],
            "factor": processor.rescale_factor if processor.do_rescale else 1,
            "mean": np.broadcast_to(processor.image_mean if is_normalised else 0, 3).tolist(),
            "std": np.broadcast_to(processor.image_std if is_normalised else 1, 3).tolist(),
            "has_pooler": has_pooler,
        }
        return reading, pooled(model, reading, torch.from_numpy(pixels[None])).shape[1]

    return fetch(settings, "encoder.image", "images", describe)


def _processor(transformers: Any, source: str, **options: Any) -> Any:
    """Pillow's version, which needs no torchvision and so is the same everywhere."""
    return transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **NO_CODE, **options)


def _pixels(processor: Any, picture: Any) -> np.ndarray:
    """[3, size, size] bytes: resized and cropped, but not yet scaled."""
    found = processor(picture, do_rescale=False, do_normalize=False, return_tensors="np")["pixel_values"][0]
    return np.ascontiguousarray(found.round(), np.uint8)


def pooled(model: Any, reading: Mapping[str, Any], pixels: Tensor) -> Tensor:
    """From bytes [B, 3, size, size] to vectors [B, width]: the backbone's own pooling, or else its first token."""
    mean, std = (torch.tensor(reading[key], device=pixels.device)[:, None, None] for key in ("mean", "std"))
    options = {key: True for key in ["interpolate_pos_encoding"] if key in inspect.signature(model.forward).parameters}
    found = model(pixel_values=(pixels * reading["factor"] - mean) / std, **options)
    own = found.get("pooler_output") if reading["has_pooler"] else None
    return torch.as_tensor(found.last_hidden_state[:, 0] if own is None else own).flatten(1).float()


class ImageReader:
    """Loads the preprocessing and the weights when they are first needed, which with a full cache is never."""

    def __init__(self, backbone: Backbone, model_folder: Path | None) -> None:
        self.backbone, self.model_folder = backbone, model_folder

    @cached_property
    def _processor(self) -> Any:
        with quiet_transformers("images") as transformers:
            return _processor(transformers, str(self.backbone.folder(self.model_folder)), local_files_only=True)

    @cached_property
    def _model(self) -> Any:
        return self.backbone.model(self.model_folder).to(device_named("auto"))

    def load(self) -> None:
        """Now, and not for the first image. A fine-tuned backbone's weights are the network's."""
        _ = self._processor, self.backbone.tuning or self._model

    def pixels(self, picture: Any) -> np.ndarray:
        return _pixels(self._processor, picture)

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        model = self._model
        with torch.inference_mode():
            return pooled(model, self.backbone.reading, torch.from_numpy(pixels).to(device_of(model))).cpu().numpy()
