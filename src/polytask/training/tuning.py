"""The optimiser's part in fine-tuning a backbone: its own rate, and its warm-up."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim import Optimizer

from polytask.nn.tuned import tuned_backbones


def backbone_groups(network: nn.Module) -> list[dict[str, Any]]:
    """A parameter group for each backbone that moves."""
    groups = (
        {
            "params": [parameter for parameter in layer.pretrained_parameters() if parameter.requires_grad],
            "lr": layer.tuning["lr"],
            "backbone_warmup": layer.tuning["warmup"],
        }
        for layer in tuned_backbones(network)
    )
    return [group for group in groups if group["params"]]


def warm_up_backbones(optimizer: Optimizer, steps_taken: Callable[[], int]) -> None:
    """Their rate rises from 0 while the layers above are still random. It is lowered only within a step, so that any
    scheduler may set it, and a resumed run needs no state for it.
    """
    rates: list[float] = []

    def groups() -> Sequence[dict[str, Any]]:
        return [group for group in optimizer.param_groups if group.get("backbone_warmup")]

    def lower(*_: Any) -> None:
        rates[:] = [group["lr"] for group in groups()]
        for group in groups():
            group["lr"] *= min((steps_taken() + 1) / group["backbone_warmup"], 1)

    def restore(*_: Any) -> None:
        for group, rate in zip(groups(), rates, strict=True):
            group["lr"] = rate

    if groups():
        optimizer.register_step_pre_hook(lower)
        optimizer.register_step_post_hook(restore)
