"""Turns encoded rows into a plain matrix, for the models that have no embeddings."""

from typing import Literal

import torch
from torch import Tensor, nn

from polytask.columns.base import input_owners
from polytask.core.batch import Inputs
from polytask.schema import Schema

Clip = bool | Literal["typos"]


class Design(nn.Module):
    """Maps `Inputs` to [B, width], float64 unless it is cast: each input's plain columns, as its role defines them.

    A vocabulary gets up to `levels` columns. `gaps` are the numeric features that training saw missing. `center` and
    `scale` are then applied to every column. With `clip`, the result is held within `bounds` [2, width]. With
    `clip="typos"`, only a value that is more than `slack` [width] outside them is.
    """

    center: Tensor
    scale: Tensor
    bounds: Tensor | None
    slack: Tensor | None

    def __init__(self, schema: Schema, levels: int, gaps: list[int], clip: Clip = False) -> None:
        super().__init__()
        self.settings = {"levels": levels, "gaps": gaps} | ({"clip": clip} if clip else {})
        owners = input_owners()
        parts = {
            name: owners[name].plain_columns(features, levels, gaps) for name, features in schema.covariates.items()
        }
        self.parts = nn.ModuleDict({name: part for name, part in parts.items() if part.names})
        self.names = [name for part in parts.values() for name in part.names]
        self.width = len(self.names)
        self.register_buffer("center", torch.zeros(self.width, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(self.width, dtype=torch.float64))
        unbounded = torch.tensor([[-torch.inf], [torch.inf]], dtype=torch.float64).repeat(1, self.width)
        self.register_buffer("bounds", unbounded if clip else None)
        self.register_buffer("slack", torch.zeros_like(self.center) if clip == "typos" else None)

    def forward(self, inputs: Inputs) -> Tensor:
        columns = [part(inputs[name]).to(self.center.dtype) for name, part in self.parts.items()]
        x = (torch.cat(columns, 1) - self.center) / self.scale
        if self.bounds is None:
            return x
        held = x.maximum(self.bounds[0]).minimum(self.bounds[1])
        return held if self.slack is None else torch.where((x - held).abs() > self.slack, held, x)
