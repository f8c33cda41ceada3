"""Makes a user's own `nn.Module` the encoder of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.nn.base import Encoder
from polytask.nn.network import Network
from polytask.nn.ownership import per_task
from polytask.schema import Schema
from polytask.training.backbone.copies import BackboneWeights


@dataclass(frozen=True)
class BackboneInputs:
    """Stands in for a table's `Inputs`."""

    parts: Sequence[Any]  # whatever the backbone takes, from each loader of the step
    group: Tensor  # [B] zeros, since there is no task column

    @property
    def rows(self) -> int:
        return self.group.shape[0]


class BackboneEncoder(Encoder):
    """Runs the backbone. Where each task has an encoder of its own, all but the first have copies of its weights.

    The copies follow the backbone until they are trained or loaded.
    """

    def __init__(self, backbone: nn.Module, width: int, copies: int) -> None:
        super().__init__()
        self.width, self.copies_follow = width, copies > 1
        self.backbones = nn.ModuleList([backbone, *(BackboneWeights(backbone) for _ in range(copies - 1))])
        if copies > 1:  # marked on a wrapper, which leaves the user's module as it was
            wrapped = (per_task(nn.Sequential(module), [task]) for task, module in enumerate(self.backbones))
            self.backbones = nn.ModuleList(wrapped)
            self.register_state_dict_pre_hook(BackboneEncoder.update_copies)
            self.register_load_state_dict_post_hook(BackboneEncoder._note_loading)

    def _backbone_and_copies(self) -> tuple[nn.Module, list[BackboneWeights]]:
        modules: list[Any] = list(self.backbones)
        backbone, *copies = modules if len(modules) == 1 else (wrapper[0] for wrapper in modules)
        return backbone, copies

    def update_copies(self, *_: Any) -> None:
        backbone, copies = self._backbone_and_copies()
        for weights in copies if self.copies_follow else ():
            weights.follow(backbone)

    def _note_loading(self, incompatible: Any) -> None:
        self.copies_follow &= any("encoder.backbones.1." in key for key in incompatible.missing_keys)

    def forward(self, x: Any) -> Tensor:
        self.update_copies()
        if self.training and torch.is_grad_enabled():
            self.copies_follow = False
        backbone, copies = self._backbone_and_copies()
        features = [backbone(x), *(weights.run(backbone, x) for weights in copies)]
        return torch.stack([self._checked(own).T for own in features])

    def _checked(self, features: Any) -> Tensor:
        if not isinstance(features, Tensor) or features.ndim < 2:
            found = f"shape {list(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise PolytaskError(
                f"The backbone must return a tensor [rows, {self.width}], and returned {found}. "
                "Wrap it in a module that returns the features."
            )
        flat = features.flatten(1)
        if flat.shape[1] != self.width:
            raise PolytaskError(
                f"width={self.width}, but the backbone returns {flat.shape[1]} numbers for each row. "
                f"Pass width={flat.shape[1]}."
            )
        return flat


class BackboneNetwork(Network):
    """Puts an architecture and heads on top of a backbone."""

    encoder: BackboneEncoder

    def __init__(self, schema: Schema, backbone: nn.Module, width: int, model: dict[str, Any]) -> None:
        super().__init__(schema, encoder={"backbone": backbone, "width": width}, model=model)

    def build_encoder(self, settings: dict[str, Any], copies: int) -> tuple[Encoder, dict[str, Any]]:
        return BackboneEncoder(settings["backbone"], settings["width"], copies), {"width": settings["width"]}

    def of_members(self, inputs: Any, encoded: Tensor | None = None) -> Tensor:
        """Takes the backbone's input, bare or as `BackboneInputs`."""
        if encoded is None:
            parts = inputs.parts if isinstance(inputs, BackboneInputs) else [inputs]
            encoded = torch.cat([self.encoder(x) for x in parts], 2)
        return super().of_members(as_inputs((), encoded.shape[2], encoded.device), encoded)


def as_inputs(parts: Sequence[Any], rows: int, device: torch.device) -> Inputs:
    return cast(Inputs, BackboneInputs(parts, torch.zeros(rows, dtype=torch.int64, device=device)))
