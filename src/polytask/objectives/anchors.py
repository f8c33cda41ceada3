"""Remembers, for elastic weight consolidation, where the parameters should stay and how firmly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Anchors:
    """Holds one pair of tensors per parameter, which stands exactly for any number of earlier tasks.

    sum_i F_i (theta - theta_i)^2 is (sum_i F_i) (theta - their F-weighted mean)^2 plus a constant.
    """

    fisher: dict[str, Tensor]
    centre: dict[str, Tensor]

    def joined(self, later: Self, decay: float | None) -> Self:
        """Adds later anchors. With a decay (Schwarz et al. 2018), earlier Fishers fade and the latest centre holds."""
        fisher, centre = dict(later.fisher), dict(later.centre)
        for name, earlier in self.fisher.items():
            fisher[name] = later.fisher[name] + earlier * (1 if decay is None else decay)
            if decay is None:
                centre[name] = centre[name].lerp(self.centre[name], (earlier / fisher[name]).nan_to_num())
        return type(self)(fisher, centre)

    def tensors(self) -> dict[str, Tensor]:
        return {f"{part}/{name}": tensor for part, parts in vars(self).items() for name, tensor in parts.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        def part(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        return cls(part("fisher/"), part("centre/"))


class Elastic(nn.Module):
    """Computes the penalty (strength / 2) sum F (theta - centre)^2."""

    weights: Tensor
    centre: Tensor

    def __init__(self, anchors: Anchors, strength: float) -> None:
        super().__init__()
        self.names = list(anchors.fisher)
        for key, parts, factor in (("weights", anchors.fisher, strength / 2), ("centre", anchors.centre, 1)):
            flat = torch.cat([parts[name].flatten() for name in self.names])
            self.register_buffer(key, factor * flat, persistent=False)

    def forward(self, network: nn.Module) -> Tensor:
        parameters = dict(network.named_parameters())
        theta = torch.cat([parameters[name].flatten() for name in self.names])
        return (self.weights * (theta - self.centre).square()).sum()
