"""Defines the rules that turn a task's gradients into updates, and the network that carries such a rule."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from polytask.core.registry import Registry
from polytask.nn.network import Network
from polytask.schema import Schema

MOST_NORM = 10.0
LOG_RANGE = 10.0
UPDATE_SCALE = 0.03


class Adapter(nn.Module):
    """Maps gradients [tasks, P] and its state, None at first, to updates and the next state."""

    steps: int
    numbers = 3  # how many a step holds for each parameter


ADAPTERS: Registry[Adapter] = Registry("adapter", __name__)


@ADAPTERS.register("descent")
class Descent(Adapter):
    """Descends the gradient. One longer than MOST_NORM is cut to that, so that an odd task cannot diverge."""

    def __init__(self, *, steps: int, rate: float) -> None:
        super().__init__()
        self.steps, self.rate = steps, rate

    def forward(self, gradients: Tensor, state: None) -> tuple[Tensor, None]:
        squares = gradients.square().sum(1, keepdim=True).clamp_min(MOST_NORM**2)
        return gradients * (-self.rate * MOST_NORM * squares.rsqrt()), None


@ADAPTERS.register("lstm")
class LearnedUpdates(Adapter):
    """Runs one LSTM on all coordinates (Andrychowicz et al. 2016). It reads a gradient as its log size and its sign.

    The cell is written out with coordinates as the last axis, where it vectorises; torch's is several times slower.
    """

    def __init__(self, *, steps: int, hidden: int) -> None:
        super().__init__()
        self.steps = steps
        self.gates = nn.Linear(2 + hidden, 4 * hidden)
        self.output = nn.Linear(hidden, 1)
        self.numbers = 4 * hidden
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, gradients: Tensor, state: Any) -> tuple[Tensor, Any]:
        flat = gradients.reshape(1, -1)
        size = (flat.abs().log() / LOG_RANGE).clamp_min(-1)
        sign = (flat * math.exp(LOG_RANGE)).clamp(-1, 1)
        hidden, memory = state or flat.new_zeros(2, self.output.in_features, flat.shape[1]).unbind()
        gates = torch.addmm(self.gates.bias[:, None], self.gates.weight, torch.cat([size, sign, hidden]))
        enter, keep, show, content = gates.chunk(4)
        memory = torch.addcmul(keep.sigmoid() * memory, enter.sigmoid(), content.tanh())
        hidden = show.sigmoid() * memory.tanh()
        return UPDATE_SCALE * (self.output.weight @ hidden + self.output.bias).view(gradients.shape), (hidden, memory)


class Adaptable(Network):
    """Holds a starting point for new tasks, and the rule that adapts it. The encoder stays the same for all tasks."""

    def __init__(
        self, schema: Schema, *, encoder: dict[str, Any], model: dict[str, Any], adapter: dict[str, Any]
    ) -> None:
        super().__init__(schema, encoder=encoder, model=model)
        self.settings |= {"name": "adaptable", "adapter": adapter}
        self.adapter = ADAPTERS.build(adapter)
        adapting = ("architecture.", "heads.")
        self.shapes = {name: weight.shape for name, weight in self.named_parameters() if name.startswith(adapting)}

    @classmethod
    def of(cls, network: Network, adapter: dict[str, Any]) -> Self:
        adaptable = cls(
            network.schema, encoder=network.settings["encoder"], model=network.settings["model"], adapter=adapter
        )
        adaptable.load_state_dict(network.state_dict(), strict=False)
        return adaptable.eval()

    def start(self) -> Tensor:
        """Returns the parameters that adapt, as one vector [P]."""
        return torch.cat([self.get_parameter(name).flatten() for name in self.shapes])

    def unpacked(self, vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([shape.numel() for shape in self.shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}
