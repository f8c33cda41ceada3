"""The optimisers (`optimizer=`)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from polytask.core.registry import Registry
from polytask.core.settings import Positive, Rate, Strength
from polytask.training.targets import TARGET, build_target

Groups = list[dict[str, Any]]
Betas = tuple[Rate, Rate]

OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", __name__)


def _adam_rate(batch_size: int) -> float:
    """Grows with the root of the batch size, as the gradient's noise falls: 0.0014 at 32 rows, 0.008 at 1,024."""
    return 0.00025 * math.sqrt(min(batch_size, 1024))


@OPTIMIZERS.register("adamw")
def adamw(
    groups: Groups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.1,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Adam with decoupled weight decay."""
    return torch.optim.AdamW(
        groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True
    )


@OPTIMIZERS.register("adam")
def adam(
    groups: Groups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.0,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Adam, whose weight decay is an L2 term in the gradient."""
    return torch.optim.Adam(groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True)


@OPTIMIZERS.register("sgd")
def sgd(
    groups: Groups, batch_size: int, *, lr: Positive = 0.05, weight_decay: Strength = 0.0, momentum: Rate = 0.9
) -> Optimizer:
    """Stochastic gradient descent with momentum."""
    return torch.optim.SGD(groups, lr=lr, weight_decay=weight_decay, momentum=momentum)


def build_optimizer(settings: Mapping[str, Any], groups: Groups, batch_size: int) -> Optimizer:
    if TARGET in settings:
        return build_target("optimizer", settings, Optimizer, groups)
    return OPTIMIZERS.build(settings, groups, batch_size)
