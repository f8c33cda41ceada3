"""The class of each pixel of a street scene, and its distance to the nearest edge, on a pretrained ResNet-18.

polytask train config=examples/backbones/camvid.yaml
"""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import ResNetModel

UNLABELLED = 11
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Pyramid(nn.Module):
    """Adds up the maps of the four stages, at a quarter of the picture's size."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.resnet = ResNetModel.from_pretrained("microsoft/resnet-18").train()
        self.sides = nn.ModuleList(nn.Conv2d(size, width, 1) for size in self.resnet.config.hidden_sizes)

    def forward(self, images: Tensor) -> Tensor:
        _, *maps = self.resnet(images, output_hidden_states=True).hidden_states
        sides = (side(own) for side, own in zip(self.sides, maps, strict=True))
        return sum(nn.functional.interpolate(own, maps[0].shape[2:], mode="bilinear") for own in sides)


def decoded(image: bytes, mask: bytes) -> tuple[Tensor, dict[str, Tensor]]:
    pixels, classes = (np.array(Image.open(io.BytesIO(content))) for content in (image, mask))
    is_inside = ndimage.maximum_filter(classes, 3) == ndimage.minimum_filter(classes, 3)
    distance = np.where(classes == UNLABELLED, np.nan, np.log1p(ndimage.distance_transform_edt(is_inside)))
    x = (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - MEAN) / STD
    return x, {"classes": torch.from_numpy(classes), "edge": torch.from_numpy(distance).float()}


def half_mirrored(rows: list) -> list:
    mirrored = [(x.flip(-1), {task: own.flip(-1) for task, own in labels.items()}) for x, labels in rows[::2]]
    return torch.utils.data.default_collate(mirrored + rows[1::2])


def loaders(path: str, batch_size: int) -> dict[str, DataLoader]:
    frame = pd.read_parquet(path)
    rows = {part: list(map(decoded, own["image"], own["classes"])) for part, own in frame.groupby("part")}
    train = DataLoader(rows.pop("train"), batch_size, shuffle=True, collate_fn=half_mirrored)
    return {"train": train} | {part: DataLoader(own, batch_size) for part, own in rows.items()}
