"""Defines the encoder that puts every input through the layer that its role gives it, side by side."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from polytask.columns._numeric_layers import Smooth
from polytask.columns.base import input_owners
from polytask.columns.layers import InputLayer, LayerOptions, SharingLayer
from polytask.core.batch import Batch, Inputs
from polytask.core.settings import Count, Natural
from polytask.nn.base import ENCODERS, Encoder
from polytask.schema import Schema
from polytask.tables.screening import column_emphasis, tail_matters

SPARSE_FROM = 20_000  # slots in all, past which updating every one costs more than the rest of a step


@ENCODERS.register("tabular")
class TabularEncoder(Encoder):
    """Gives every column `embedding` numbers. With `bins=0` a numeric column stays one number, plain or `smooth`."""

    def __init__(
        self,
        schema: Schema,
        copies: int,
        *,
        embedding: Count | None = None,
        bins: Natural | None = None,
        sparse: bool | None = None,
        smooth: bool = True,
        frequencies: Natural | None = None,
    ) -> None:
        super().__init__()
        assert embedding is not None and bins is not None, "sized_for fills these in"
        categorical = tuple(schema.columns_of("categorical"))
        options = LayerOptions(copies, embedding, bins, bool(sparse), smooth, frequencies or 0, categorical)
        owners = input_owners()
        layers = {name: owners[name].layer(features, options) for name, features in schema.covariates.items()}
        self.copies, self.parts = copies, nn.ModuleDict(layers)
        self.width = sum(layer.width for layer in layers.values())

    @staticmethod
    def sized_for(schema: Schema, rows: int) -> dict[str, Any]:
        """Returns the default sizes. A bin wants a thousand rows, and past 64 numeric columns bins do not pay."""
        bins = min(rows // 1000, 256)
        columns = sum(map(len, schema.covariates.values()))
        has_sequences = any(feature.like for feature in schema.features)
        return {
            "embedding": (8 if columns <= 24 else 4) * (2 if has_sequences else 1),
            "bins": bins if bins >= 8 and schema.numeric <= 64 else 0,
            "frequencies": 8 if schema.numeric <= 40 else 0,
            "sparse": sum(schema.categorical) + sum(slots for slots, _ in schema.lists) >= SPARSE_FROM,
        }

    def prepare(self, inputs: Inputs) -> None:
        for name, layer in self.parts.items():
            cast(InputLayer, layer).prepare(inputs[name])

    def screen(self, schema: Schema, rows: Batch) -> None:
        """Turns down the numbers of a wide table that show no link to a label. Such a tail stays clipped."""
        for name, layer in self.parts.items():
            if isinstance(layer, Smooth):
                layer.emphasis[:, :, 0] = column_emphasis(schema, rows, rows.inputs[name], self.copies)
                if layer.per_tail is not None:
                    for at in layer.per_tail[:, 0].nonzero().flatten():
                        layer.per_tail[at] *= tail_matters(schema, rows, rows.inputs[name][:, at] * layer.stretch[at])

    def forward(self, inputs: Inputs) -> Tensor:
        encoded: dict[str, Tensor] = {}
        for name, layer in self.parts.items():
            shared = (self.parts["categorical"], encoded["categorical"]) if isinstance(layer, SharingLayer) else ()
            encoded[name] = layer(inputs[name].T, *shared)
        return torch.cat([part.reshape(self.copies, -1, inputs.rows) for part in encoded.values()], 1)
