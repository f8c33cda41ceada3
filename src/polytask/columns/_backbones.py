"""Holds what texts and images share: an encoder that calls a backbone, and a layer that fine-tunes one."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.columns.layers import InputLayer, LayerOptions
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.nn.tuned import Tuned, Weights
from polytask.pretrained.cache import KEY_BYTES
from polytask.pretrained.store import Backbone
from polytask.pretrained.weight_names import internal, published


def fields_of(backbone: Backbone, tuned_input: str, tuned_items: int) -> dict[str, Any]:
    """Returns the fields of a feature: a frozen backbone fills the input `vectors`, and a fine-tuned one its own."""
    name, items = (tuned_input, tuned_items) if backbone.tuning else ("vectors", backbone.width)
    return {"input": name, "items": items, "fitted": {"backbone": backbone.model_dump(mode="json")}}


class BackboneEncoder(FeatureEncoder):
    """Hands cells to a backbone. `seen` is a digest of the backbone and of every row's cell so far.

    It stands for the vectors in a run's fingerprint, since their last bits depend on the device and on which cells
    shared a batch, and so on what the cache held.
    """

    reader: Any

    def __init__(self, feature: Mapping[str, Any], backbone: Backbone) -> None:
        super().__init__(feature)
        self.is_tuned = bool(backbone.tuning)
        self.seen = hashlib.sha256(backbone.identity.encode())

    def note(self, cells: Texts, filled: Sequence[int], keys: Sequence[bytes]) -> None:
        """Adds the cells to `seen`. `keys` are those of the distinct cells at the positions `filled`."""
        table = np.zeros((len(cells.values), KEY_BYTES), np.uint8)
        table[filled] = np.frombuffer(b"".join(keys), np.uint8).reshape(-1, KEY_BYTES)
        self.seen.update(table[cells.positions].tobytes())


def side_by_side(columns: Iterable[tuple[Tensor, Tensor]], missing: Tensor) -> Tensor:
    """Joins the columns' standardised vectors to [width, B]. Each has its row of `missing` for the cells that it marks."""
    parts = [
        torch.where(is_missing[:, None], learned, nn.functional.layer_norm(vectors, vectors.shape[1:]))
        for (vectors, is_missing), learned in zip(columns, missing, strict=True)
    ]
    return torch.cat(parts, 1).T


class TunedBackbone(InputLayer, Tuned):
    """Fine-tunes one backbone for all the columns of a role. A missing cell is a learned vector."""

    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        backbone = Backbone.of(features[0].fitted)
        assert backbone and backbone.tuning
        if options.copies > 1:
            raise PolytaskError(
                "This model has an encoder for each task, and a fine-tuned backbone is shared. Choose another."
            )
        self.backbone, self.tuning = backbone, backbone.tuning
        self.model = backbone.untrained_model()
        self.sizes = [feature.width for feature in features]
        self.width = len(features) * backbone.width
        self.missing = nn.Parameter(torch.zeros(len(features), backbone.width))

    def vectors(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Maps one column's cells [B, size] to vectors [B, width], and tells which of the cells are missing."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        self.model.load_state_dict(self.backbone.model(None).state_dict())

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter is not self.missing]

    def stored_names(self, weights: Weights) -> Weights:
        return published(self.model, weights, self.backbone.extra)

    def own_names(self, weights: Weights) -> Weights:
        return internal(self.model, weights, self.backbone.extra)

    def forward(self, x: Tensor) -> Tensor:
        return side_by_side(map(self.vectors, x.T.split(self.sizes, 1)), self.missing)

    def train(self, mode: bool = True) -> Self:
        """Keeps the pretrained statistics of batch normalisation, which a few small batches would only spoil."""
        super().train(mode)
        for module in self.model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def freeze_lower_layers(self) -> None:
        """Freezes all below the top `layers`, and what pooling never reaches, which DDP would wait for."""
        blocks: Any = max(
            (part for part in self.model.modules() if isinstance(part, nn.ModuleList)), key=len, default=[self.model]
        )
        lowest = next(blocks[-min(self.tuning["layers"] or len(blocks), len(blocks))].parameters())
        parameters = list(self.model.parameters())
        for parameter in parameters[: next(at for at, other in enumerate(parameters) if other is lowest)]:
            parameter.requires_grad_(False)
        if moving := [parameter for parameter in self.pretrained_parameters() if parameter.requires_grad]:
            was_training = self.training
            with torch.enable_grad():
                vectors, _ = self.eval().vectors(
                    torch.zeros(1, self.sizes[0], dtype=torch.int32, device=self.missing.device)
                )
            for parameter, gradient in zip(
                moving, torch.autograd.grad(vectors.sum(), moving, allow_unused=True), strict=True
            ):
                parameter.requires_grad_(gradient is not None)
            self.train(was_training)
