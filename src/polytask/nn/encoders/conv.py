"""Encodes a table whose columns are the pixels of an image."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.settings import Layers
from polytask.nn.base import ENCODERS, Encoder
from polytask.schema import Schema


@ENCODERS.register("conv")
class ConvEncoder(Encoder):
    """Applies a 3 x 3 convolution, 2 x 2 max pooling and ReLU for each entry of `channels`. A missing pixel is 0."""

    def __init__(self, schema: Schema, copies: int, *, channels: Layers = (16, 32, 32)) -> None:
        super().__init__()
        if not schema.image:
            raise PolytaskError("encoder=conv needs an image. Give its shape, such as data.image=[28,28].")
        self.copies, self.shape = copies, (*schema.image, 1)[:3]
        self.layers = nn.ModuleList()
        for depth, (before, after) in enumerate(pairwise([self.shape[2], *channels])):
            sources = copies if depth else 1  # all copies read the one image, and then each its own channels
            self.layers.append(nn.Conv2d(before * sources, after * copies, 3, padding=1, groups=sources))
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        height, width = (-(-side // 2 ** len(channels)) for side in self.shape[:2])
        self.width = channels[-1] * height * width

    def forward(self, inputs: Inputs) -> Tensor:
        x = inputs.numeric.masked_fill(inputs.numeric.isnan(), 0).view(-1, *self.shape).permute(0, 3, 1, 2)
        for layer in self.layers:
            x = layer(x).contiguous(memory_format=torch.channels_last)  # where pooling vectorises
            x = torch.max_pool2d(x, 2, ceil_mode=True).relu()
        return x.flatten(1).T.reshape(self.copies, self.width, -1)
