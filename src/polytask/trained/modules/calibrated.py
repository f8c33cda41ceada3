"""Recalibrates any model's probabilities and quantiles. predictor/calibration.py finds the numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.trained.model import AnyModel
from polytask.trained.modules import MODULES
from polytask.trained.outputs import takes_unseen


class Scaling(nn.Module):
    """Turns one target's logits [C, B] into `slope * logits + offsets`, with the numbers of each row's task.

    There is a column for each value of the task column, and a last one for values that training lacked.
    """

    slope: Tensor  # [1, G + 1], positive
    offsets: Tensor  # [C, G + 1]

    def __init__(self, slope: Tensor, offsets: Tensor) -> None:
        super().__init__()
        self.register_buffer("slope", slope)
        self.register_buffer("offsets", offsets)

    def forward(self, logits: Tensor, group: Tensor) -> Tensor:
        return self.slope[:, group] * logits + self.offsets[:, group]


class Calibrated(nn.Module):
    """Applies `scalings` and `spreads`, which are by their target's position. Other targets stay as they are."""

    def __init__(
        self, schema: Schema, inner: nn.Module, scalings: dict[int, Scaling], spreads: dict[int, Tensor]
    ) -> None:
        super().__init__()
        self.schema, self.inner, self.takes_unseen_tasks = schema, inner, takes_unseen(inner)
        self.scalings = nn.ModuleDict({str(at): scaling for at, scaling in scalings.items()})
        self.spread = list(spreads)
        for at, factors in spreads.items():
            self.register_buffer(f"spread_{at}", factors)
        self.settings = {
            "name": "calibrated",
            "inner": inner.settings,
            "targets": list(scalings),
            "spread": self.spread,
        }

    def forward(self, inputs: Inputs) -> Tensor:
        targets = self.schema.targets
        parts = list(self.inner(inputs).double().split([target.width for target in targets]))
        for key, scaling in self.scalings.items():
            at = int(key)
            parts[at] = targets[at].outputs_for_logits(scaling(targets[at].logits(parts[at]), inputs.group))
        for at in self.spread:
            parts[at] = targets[at].with_spread(parts[at], self.get_buffer(f"spread_{at}"))
        return torch.cat(parts)


@MODULES.register("calibrated")
def stored_calibrated(
    schema: Schema, *, inner: dict[str, Any], targets: list[int], spread: Sequence[int] = ()
) -> Calibrated:
    def blank(target: Task) -> Scaling:
        offsets = torch.zeros(len(target.classes), schema.group_count + 1, dtype=torch.float64)
        return Scaling(torch.ones_like(offsets[:1]), offsets)

    scalings = {at: blank(target) for at, target in enumerate(schema.targets) if at in targets}
    spreads = {
        at: torch.ones(target.width, dtype=torch.float64) for at, target in enumerate(schema.targets) if at in spread
    }
    return Calibrated(schema, MODULES.build(inner, schema), scalings, spreads)


@dataclass(frozen=True)
class Calibration:
    """Applies a fitted calibration, in the same way to a model and to predictions that are already made."""

    schema: Schema
    scalings: dict[int, Scaling]  # of probabilities
    spreads: dict[int, Tensor]  # of quantiles

    def of_model(self, model: AnyModel) -> AnyModel:
        if not self.scalings and not self.spreads:
            return model
        device = device_of(model.module)
        scalings = {at: Scaling(scaling.slope, scaling.offsets).to(device) for at, scaling in self.scalings.items()}
        spreads = {at: factors.to(device) for at, factors in self.spreads.items()}
        return replace(model, module=Calibrated(model.schema, model.module, scalings, spreads).eval())

    def of_rows(self, rows: Predicted) -> Predicted:
        targets, group = self.schema.targets, rows.split.rows.inputs.group
        parts = list(torch.from_numpy(rows.predictions).T.split([target.width for target in targets]))
        for at, scaling in self.scalings.items():
            logits = scaling(targets[at].log_chances(parts[at]), group)
            parts[at] = targets[at].activate(targets[at].outputs_for_logits(logits))
        for at, factors in self.spreads.items():
            parts[at] = targets[at].with_spread(parts[at], factors)
        return replace(rows, predictions=torch.cat(parts).T.contiguous().numpy())


def uncalibrated(model: AnyModel) -> AnyModel:
    """Returns the model as it was trained, to go on training it."""
    return replace(model, module=model.module.inner) if isinstance(model.module, Calibrated) else model
