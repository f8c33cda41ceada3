"""The moving average of the weights."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.utils.hooks import RemovableHandle

from polytask.training.callbacks.base import LeanCallback


class WeightAverage(LeanCallback):
    """Moves the parameters of `average` towards those of `network` after every optimiser step.

    Early on the average looks back a tenth of the steps so far, so it never clings to the start.
    """

    def __init__(self, network: nn.Module, average: nn.Module, decay: float) -> None:
        self.network, self.average, self.decay = network, average, decay
        self._hook: RemovableHandle | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        both = zip(self.average.parameters(), self.network.parameters(), strict=True)
        pairs = [(mean, weight) for mean, weight in both if mean is not weight and weight.is_floating_point()]
        averaged = [mean.detach() for mean, _ in pairs]
        current = [weight.detach() for _, weight in pairs]

        def update(*_: Any) -> None:
            step = trainer.global_step
            torch._foreach_lerp_(averaged, current, 1 - min(self.decay, step / (step + 9)))

        self._hook = trainer.optimizers[0].register_step_post_hook(update)

    def on_train_end(self, *_: Any) -> None:
        if self._hook:
            self._hook.remove()
            self._hook = None
