"""Gives a fine-tuned backbone its own learning rate and warm-up."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer

from polytask.nn.tuned import tuned_backbones


def backbone_param_groups(network: nn.Module) -> list[dict[str, Any]]:
    """Returns a `param_group` for each backbone that trains."""
    param_groups = (
        {
            "params": [parameter for parameter in layer.pretrained_parameters() if parameter.requires_grad],
            "lr": layer.tuning["lr"],
            "is_backbone": True,
            "backbone_warmup": layer.tuning["warmup"],
        }
        for layer in tuned_backbones(network)
    )
    return [param_group for param_group in param_groups if param_group["params"]]


def warm_up_backbones(optimizer: Optimizer, steps_taken: Callable[[], int]) -> None:
    """Raises their rate from 0 while the layers above are still random.

    It is lowered only within a step, so that any scheduler may set it, and a resumed run needs no state for it.
    """
    rates: list[float] = []

    def param_groups() -> Sequence[dict[str, Any]]:
        return [param_group for param_group in optimizer.param_groups if param_group.get("backbone_warmup")]

    def lower(*_: Any) -> None:
        rates[:] = [param_group["lr"] for param_group in param_groups()]
        for param_group in param_groups():
            param_group["lr"] *= min((steps_taken() + 1) / param_group["backbone_warmup"], 1)

    def restore(*_: Any) -> None:
        for param_group, rate in zip(param_groups(), rates, strict=True):
            param_group["lr"] = rate

    if param_groups():
        optimizer.register_step_pre_hook(lower)
        optimizer.register_step_post_hook(restore)
