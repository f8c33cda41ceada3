"""Stops a training that cannot work, or has gone wrong, with a message that says why."""

import math

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.tuner import lr_finder
from torch import Tensor
from torch.optim import Optimizer

from polytask.core.errors import PolytaskError, listing
from polytask.nn.network import Network
from polytask.schema import Schema
from polytask.training.trainer_keys import require_float32


def require_supported(trainer: Trainer) -> None:
    require_float32("precision", trainer.precision)
    if not isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy):
        raise PolytaskError(f'{type(trainer.strategy).__name__} is not supported. Use strategy="ddp".')


def may_diverge(trainer: Trainer) -> bool:
    """Says whether `Tuner.lr_find` is at work, which raises the rate until training breaks, and then undoes that."""
    return any(type(callback).__module__ == lr_finder.__name__ for callback in trainer.callbacks)  # type: ignore[attr-defined]


def require_finite(losses: Tensor, schema: Schema, epoch: int) -> None:
    tasks = zip(schema.tasks, losses.tolist(), strict=True)
    if broken := [repr(task.name) for task, loss in tasks if not math.isfinite(loss)]:
        raise PolytaskError(
            f"The loss of {listing(broken, 5)} became NaN or infinite in epoch {epoch + 1}. "
            "The last good checkpoint is kept. Lower optimizer.lr, or set trainer.gradient_clip_val=1."
        )


def require_finite_weights(network: Network, latest_losses: Tensor, epoch: int) -> None:
    """Blames the largest loss of the latest step if it has spoilt the weights, which no loss shows yet."""
    trained = [weight.detach() for weight in network.parameters() if weight.requires_grad]
    if trained and not torch.stack(torch._foreach_norm(trained, math.inf)).isfinite().all():
        require_finite(torch.where(latest_losses == latest_losses.max(), math.nan, 0), network.schema, epoch)


def require_all_optimised(network: Network, optimizer: Optimizer) -> None:
    optimised = {weight for param_group in optimizer.param_groups for weight in param_group["params"]}
    with_gradients = (
        (name, weight)
        for name, weight in network.named_parameters()
        if weight.requires_grad and weight.grad is not None
    )
    if left_out := [name for name, weight in with_gradients if weight not in optimised]:
        raise PolytaskError(
            f"{left_out[0]} was unfrozen after training began, so the optimiser does not move it. Unfreeze with "
            "Lightning's BaseFinetuning callback, or between two calls of fit."
        )
