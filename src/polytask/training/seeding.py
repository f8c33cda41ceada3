"""Seeds each step from (seed, stage, epoch, step), in hooks, so that the step itself stays a pure function."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from polytask.core.seeds import derive
from polytask.objectives import Weighting


class StepSeeds:
    """Gives dropout a stream of the rank's own. The loss weighting and all that follows it draw alike on all ranks.

    With `borrows`, the generators get their earlier state back after each step, since a user's loader draws from them.
    """

    def __init__(self, seed: int, weighting: Weighting, borrows: bool) -> None:
        self.seed, self.weighting, self.borrows = seed, weighting, borrows
        self._step_seed, self._device = seed, torch.device("cpu")
        self._hook: RemovableHandle | None = None
        self._borrowed: list[Tensor] = []

    def reseed_before_weighting(self, needed: bool) -> None:
        """Seeds again after the forward pass, which is needed where a gradient method or a penalty may draw."""
        if self._hook:
            self._hook.remove()
        self._hook = self.weighting.register_forward_pre_hook(self._seed_shared) if needed else None

    def start_step(self, epoch: int, index: int, rank: int, device: torch.device) -> None:
        self._step_seed, self._device = derive(self.seed, epoch, index), device
        if self.borrows:
            self._borrowed = [torch.get_rng_state()]
            if device.type != "cpu":
                self._borrowed.append(torch.get_device_module(device).get_rng_state(device))
        self._seed_shared()
        self.repeat_step(rank)

    def repeat_step(self, rank: int) -> None:
        """Makes the next forward pass draw what the step's first one did."""
        _seed(self._device, derive(self._step_seed, rank))

    def end_step(self) -> None:
        if self._borrowed:
            torch.set_rng_state(self._borrowed[0])
        if len(self._borrowed) > 1:
            torch.get_device_module(self._device).set_rng_state(self._borrowed[1], self._device)

    def _seed_shared(self, *_: Any) -> None:
        if self.weighting.training:  # it is also called in evaluation mode, to log its weights
            _seed(self._device, self._step_seed)
            self.weighting.draw(self._device)


def _seed(device: torch.device, seed: int) -> None:
    """Seeds one device, for less than torch.manual_seed, which visits every kind of device."""
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device).manual_seed(seed)
