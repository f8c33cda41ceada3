"""Keeps the moving average of the weights, which takes turns with the trained weights inside the one network."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, distributed, nn
from torch.utils.hooks import RemovableHandle

from polytask.training.callbacks.base import LeanCallback

STATISTICS = (".running_mean", ".running_var")  # of normalisation layers, which must suit the weights before them


class WeightAverage(LeanCallback):
    """Moves an average towards the trained weights after every optimiser step.

    The network holds the trained weights while it takes steps, and their average at all other times. So there is no
    second module, and a user's backbone is itself what is scored. Weights that are loaded or changed while it holds
    the average are what training goes on from.

    Early on the average looks back a tenth of the steps so far, so it never clings to the start.
    """

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.network, self.decay = network, decay
        self.is_applied = True
        self._aside: dict[str, Tensor] = {}  # whichever weights the network does not hold just now
        self._checksums: dict[str, int] = {}  # of the average, as it was applied
        self._moving: dict[str, Tensor] = {}  # the network's own tensors, while it trains
        self._hook: RemovableHandle | None = None

    def apply(self) -> None:
        """Puts the average into the network."""
        if self.is_applied:
            return
        for name, tensor in self._moving.items():
            _swap(tensor, self._aside[name])
        self._checksums = {name: _checksum(tensor) for name, tensor in self._moving.items()}
        self.is_applied, self._moving = True, {}

    def take_first_ranks_statistics(self) -> None:
        """Makes all ranks score with the statistics that are saved. Each has gathered its own, from its own rows."""
        for name, tensor in self._tensors_that_train().items():
            if name.endswith(STATISTICS):
                for own in (tensor, self._aside[name]) if name in self._aside else (tensor,):
                    distributed.broadcast(own, 0)

    def withdraw(self) -> None:
        """Puts the trained weights back into the network."""
        if not self.is_applied:
            return
        trained, self._aside, self.is_applied = self._aside, {}, False
        for name, tensor in self._tensors_that_train().items():
            if name in trained and self._checksums[name] == _checksum(tensor):
                other = trained.pop(name).to(tensor)
                _swap(tensor, other)
            else:
                other = tensor.clone()
            if self.decay:
                self._moving[name], self._aside[name] = tensor, other

    @contextmanager
    def applied(self) -> Iterator[None]:
        was_applied = self.is_applied
        self.apply()
        try:
            yield
        finally:
            if not was_applied:
                with torch.inference_mode(False):
                    self.withdraw()

    def _tensors_that_train(self) -> dict[str, Tensor]:
        """Returns them by their keys in the state dict. A tied weight has the first of its keys."""
        found: dict[int, tuple[str, Tensor]] = {}
        for name, value in self.network.state_dict(keep_vars=True).items():
            if name.endswith(STATISTICS) or (isinstance(value, nn.Parameter) and value.requires_grad):
                found.setdefault(id(value), (name, value.data))
        return dict(found.values())

    def weights(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Returns the averages that the network does not hold just now, and the trained weights."""
        state = self.network.state_dict(keep_vars=True)
        if self.is_applied:
            kept = (name for name in self._aside if name in state and self._checksums[name] == _checksum(state[name]))
            return {}, {name: self._aside[name] for name in kept}
        averages = {id(state[name]): average.clone() for name, average in self._aside.items()}
        under_every_key = {name: averages[id(value)] for name, value in state.items() if id(value) in averages}
        return under_every_key, {name: tensor.clone() for name, tensor in self._moving.items()}

    def restore(self, averages: dict[str, Tensor], trained: dict[str, Tensor]) -> None:
        """Takes over stored weights, of which the averages are about to be loaded into the network."""
        self.apply()
        self._aside = {name: tensor for name, tensor in self._aside.items() if name not in averages}
        for name in trained.keys() & averages.keys():
            self._aside[name], self._checksums[name] = trained[name].clone(), _checksum(averages[name])

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        def update(*_: Any) -> None:
            if self._moving:
                step = trainer.global_step
                share = 1 - min(self.decay, step / (step + 9))
                torch._foreach_lerp_(list(self._aside.values()), list(self._moving.values()), share)

        self._hook = trainer.optimizers[0].register_step_post_hook(update)

    def on_train_end(self, *_: Any) -> None:
        self.apply()
        self._aside = {name: tensor.cpu() for name, tensor in self._aside.items()}
        if self._hook:
            self._hook.remove()
            self._hook = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


def _swap(first: Tensor, second: Tensor) -> None:
    """Swaps in place, since the optimiser, DDP and a compiled step all hold on to the network's tensors."""
    kept = first.clone()
    first.copy_(second)
    second.copy_(kept)


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
