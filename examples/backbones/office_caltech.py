"""Ten sorts of object in four domains, each a task with a loader of its own, on a pretrained ResNet-18.

polytask train config=examples/backbones/office_caltech.yaml
"""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import ResNetModel

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.resnet = ResNetModel.from_pretrained("microsoft/resnet-18").train()

    def forward(self, images: Tensor) -> Tensor:
        return self.resnet(images).pooler_output.flatten(1)


def decoded(image: bytes) -> Tensor:
    pixels = np.array(Image.open(io.BytesIO(image)).convert("RGB"))
    return (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - MEAN) / STD


def loaders(path: str, batch_size: int) -> dict[str, dict[str, DataLoader]]:
    """Deals each domain's pictures 60 / 20 / 20."""
    frame = pd.read_parquet(path)
    frame["object"] = pd.factorize(frame["object"], sort=True)[0]
    splits: dict[str, dict[str, DataLoader]] = {"train": {}, "val": {}, "test": {}}
    for domain, own in frame.groupby("domain"):
        train, rest = train_test_split(own, test_size=0.4, stratify=own["object"], random_state=0)
        val, test = train_test_split(rest, test_size=0.5, stratify=rest["object"], random_state=0)
        for split, part in {"train": train, "val": val, "test": test}.items():
            rows = list(zip(map(decoded, part["image"]), part["object"], strict=True))
            splits[split][domain] = DataLoader(rows, batch_size, shuffle=split == "train", drop_last=split == "train")
    return splits
