"""Runs an image backbone, from a picture to its pixels and from pixels to one vector."""

import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.core.devices import device_of
from polytask.core.rules import Rules
from polytask.pretrained.settings import ImageSettings
from polytask.pretrained.store import NO_CODE, Backbone, Place, fetch, library, load_checked, quiet_transformers

PROCESSOR = "preprocessor_config.json"
BATCH_ROWS = 32
CLASS_TOKEN = r"cls_token|class_token|class_embedding"  # what transformers calls that parameter


def image_backbone(settings: ImageSettings, rules: Rules) -> Backbone:
    def save(transformers: Any, source: str, folder: Path) -> tuple[dict[str, Any], int]:
        model, has_pooler = load_checked(transformers.AutoModel, source)
        if model.config.is_encoder_decoder:
            raise ValueError("it has a decoder too")
        processor = _resizing_processor(transformers, source, settings.size)
        reading: dict[str, Any] = {"size": _side(processor), "has_pooler": has_pooler}
        if rules.reads_backbones_whole:
            reading |= _measured_scaling(processor) | _without_masking(model, reading["size"])
            has_class_token = any(re.search(CLASS_TOKEN, name) for name, _ in model.named_parameters())
            reading["pooling"] = "first" if has_class_token else "mean"
        else:
            reading |= _stated_scaling(processor)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        noise = torch.randint(256, (1, 3, reading["size"], reading["size"]), dtype=torch.uint8)
        vector = pooled(model, reading, noise)
        if rules.reads_backbones_whole and not torch.allclose(vector, pooled(model, reading, noise), atol=1e-4):
            raise ValueError("it gives another vector for the same picture each time")
        return reading, vector.shape[1]

    backbone = fetch(settings, "encoder.image", "images", save)
    if backbone.tuning and rules.reads_backbones_whole:
        return backbone.model_copy(update={"tuning": backbone.tuning | {"mirror": settings.augment == "mirror"}})
    return backbone


def _plain_picture(colour: str) -> Any:
    return library("PIL.Image", "images").new("RGB", (48, 32), colour)


def _resizing_processor(transformers: Any, source: str, side: int | None) -> Any:
    """Returns the backbone's processor, with all its sizes scaled so that it gives pictures of that `side`."""
    processor = _processor(transformers, source)
    if not side:
        return processor
    factor, stored = side / _side(processor), processor.to_dict()
    sizes = {key: stored[key] for key in ("size", "crop_size") if stored.get(key)}
    scaled = {key: {edge: round(factor * size) for edge, size in edges.items()} for key, edges in sizes.items()}
    return _processor(transformers, source, **scaled)


def _side(processor: Any) -> int:
    _, height, width = _pixels(processor, _plain_picture("black")).shape
    if height != width:
        raise ValueError("it does not bring all images to one size")
    return int(height)


def _measured_scaling(processor: Any) -> dict[str, Any]:
    """Finds how the processor turns bytes into a model's input, from what it makes of black and of white."""
    middle = _side(processor) // 2
    black, white = (
        processor(_plain_picture(colour), return_tensors="np")["pixel_values"][0, :, middle, middle].astype(float)
        for colour in ("black", "white")
    )
    if getattr(processor, "include_top", False):  # a second normalisation, which would spoil the bytes
        processor.include_top = False
    std = 255 / (white - black)
    return {"factor": 1, "mean": (-black * std).round(4).tolist(), "std": std.round(4).tolist()}


def _stated_scaling(processor: Any) -> dict[str, Any]:
    is_normalised = getattr(processor, "do_normalize", False)
    return {
        "factor": processor.rescale_factor if processor.do_rescale else 1,
        "mean": np.broadcast_to(processor.image_mean if is_normalised else 0, 3).tolist(),
        "std": np.broadcast_to(processor.image_std if is_normalised else 1, 3).tolist(),
    }


def _without_masking(model: Any, side: int) -> dict[str, Any]:
    """Stops a masked autoencoder from hiding most patches and shuffling the rest, which it does even in evaluation."""
    if not hasattr(model.config, "mask_ratio"):
        return {}
    model.config.mask_ratio = 0.0
    shuffles = "noise" in inspect.signature(model.forward).parameters and isinstance(model.config.patch_size, int)
    return {"patches": (side // model.config.patch_size) ** 2} if shuffles else {}


def _processor(transformers: Any, source: str, **options: Any) -> Any:
    """Loads the processor's Pillow version, which needs no torchvision and so is the same everywhere."""
    return transformers.AutoImageProcessor.from_pretrained(source, backend="pil", **NO_CODE, **options)


def _pixels(processor: Any, picture: Any) -> np.ndarray:
    """Returns bytes [3, size, size], resized and cropped but not yet scaled."""
    found = processor(picture, do_rescale=False, do_normalize=False, return_tensors="np")["pixel_values"][0]
    return np.ascontiguousarray(found.round(), np.uint8)


def pooled(model: Any, reading: Mapping[str, Any], pixels: Tensor) -> Tensor:
    """Maps bytes [B, 3, size, size] to vectors [B, width].

    That is the backbone's own pooling, or else its class token, or else the mean over all places of the picture.
    """
    mean, std = (torch.tensor(reading[key], device=pixels.device)[:, None, None] for key in ("mean", "std"))
    options: dict[str, Any] = {}
    if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        options["interpolate_pos_encoding"] = True
    if "patches" in reading:  # rising noise keeps them in order
        options["noise"] = torch.arange(float(reading["patches"]), device=pixels.device).expand(pixels.shape[0], -1)
    found = model(pixel_values=(pixels * reading["factor"] - mean) / std, **options)
    own = found.get("pooler_output") if reading["has_pooler"] else None
    states: Tensor = (found.last_hidden_state if own is None else own).float()
    if states.ndim == 4 and "pooling" in reading:  # a square map, with its channels first or last
        return states.mean((2, 3) if states.shape[2] == states.shape[3] else (1, 2))
    if own is None:
        states = states.mean(1) if reading.get("pooling") == "mean" else states[:, 0]
    return states.flatten(1)


class ImageReader:
    """Loads the preprocessing and the weights when they are first needed, which with a full cache is never."""

    def __init__(self, backbone: Backbone, place: Place) -> None:
        self.backbone, self.place = backbone, place

    @cached_property
    def processor(self) -> Any:
        with quiet_transformers("images") as transformers:
            return _processor(transformers, str(self.backbone.folder(self.place.model_folder)), local_files_only=True)

    @cached_property
    def model(self) -> Any:
        return self.backbone.model(self.place.model_folder).to(self.place.device)

    def load(self) -> None:
        """Loads now what the first image would load. A fine-tuned backbone's weights are the network's."""
        _ = self.processor, self.backbone.tuning or self.model

    def pixels(self, picture: Any) -> np.ndarray:
        return _pixels(self.processor, picture)

    def vectors(self, pixels: np.ndarray) -> np.ndarray:
        model = self.model
        with torch.inference_mode():
            return pooled(model, self.backbone.reading, torch.from_numpy(pixels).to(device_of(model))).cpu().numpy()
