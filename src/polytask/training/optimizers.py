"""Registers the optimisers (`optimizer=`), and builds one for a network."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from polytask.core.registry import Registry
from polytask.core.settings import Positive, Rate, Record, Strength, checked
from polytask.nn.network import Network
from polytask.training.targets import TARGET, build_target, checked_target
from polytask.training.tuning import backbone_param_groups

ParamGroups = list[dict[str, Any]]
Betas = tuple[Rate, Rate]

OPTIMIZERS: Registry[Optimizer] = Registry("optimizer", __name__)


class OptimizerOptions(Record):
    """Holds the `optimizer.` settings that every optimiser takes."""

    backbone_lr: Positive | None = None


def checked_optimizer(settings: Mapping[str, Any]) -> dict[str, Any]:
    if TARGET not in settings:
        return OPTIMIZERS.check(settings, OptimizerOptions)
    checked(OptimizerOptions, {"backbone_lr": settings.get("backbone_lr")}, "optimizer")
    return checked_target("optimizer", settings)


def _adam_rate(batch_size: int) -> float:
    """Grows with the root of the batch size, as the gradient's noise falls: 0.0014 at 32 rows, 0.008 at 1,024."""
    return 0.00025 * math.sqrt(min(batch_size, 1024))


@OPTIMIZERS.register("adamw")
def adamw(
    param_groups: ParamGroups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.1,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Builds Adam with decoupled weight decay."""
    return torch.optim.AdamW(
        param_groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True
    )


@OPTIMIZERS.register("adam")
def adam(
    param_groups: ParamGroups,
    batch_size: int,
    *,
    lr: Positive | None = None,
    weight_decay: Strength = 0.0,
    betas: Betas = (0.9, 0.999),
) -> Optimizer:
    """Builds Adam, whose weight decay is an L2 term in the gradient."""
    return torch.optim.Adam(
        param_groups, lr=lr or _adam_rate(batch_size), weight_decay=weight_decay, betas=betas, fused=True
    )


@OPTIMIZERS.register("sgd")
def sgd(
    param_groups: ParamGroups,
    batch_size: int,
    *,
    lr: Positive = 0.05,
    weight_decay: Strength = 0.0,
    momentum: Rate = 0.9,
) -> Optimizer:
    """Builds stochastic gradient descent with momentum."""
    return torch.optim.SGD(param_groups, lr=lr, weight_decay=weight_decay, momentum=momentum)


def param_groups_for(network: Network, weighting: nn.Module, others: nn.Module) -> ParamGroups:
    """Gives each fine-tuned backbone a `param_group` with its own rate, and the weighting one without weight decay."""
    of_backbones = backbone_param_groups(network)
    taken = {weight for param_group in of_backbones for weight in param_group["params"]}
    trained = [weight for weight in network.parameters() if weight.requires_grad and weight not in taken]
    param_groups: ParamGroups = [{"params": [*trained, *others.parameters()]}, *of_backbones]
    if learned_weights := list(weighting.parameters()):
        param_groups.append({"params": learned_weights, "weight_decay": 0.0})
    return param_groups


def build_optimizer(
    settings: Mapping[str, Any], param_groups: ParamGroups, batch_size: int, lr_scale: float
) -> Optimizer:
    settings = dict(settings)
    if backbone_lr := settings.pop("backbone_lr", None):
        param_groups = [own | {"lr": backbone_lr} if own.get("is_backbone") else own for own in param_groups]
    if TARGET in settings:
        optimizer = build_target("optimizer", settings, Optimizer, param_groups)
    else:
        optimizer = OPTIMIZERS.build(settings, param_groups, batch_size)
    for param_group in optimizer.param_groups:
        param_group["lr"] *= lr_scale
    return optimizer
