"""Any model, with its probabilities recalibrated. predictor/calibration.py finds the numbers."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.data.dataset import Predicted
from polytask.predictor.outputs import takes_unseen
from polytask.predictor.predictor import Predictor
from polytask.predictor.storage import MODULES
from polytask.schema import Schema
from polytask.tasks.base import Task


class Scaling(nn.Module):
    """One target's logits [C, B] become `slope * logits + offsets`, with the numbers of each row's task.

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
    """`scalings` are by the position of their target. The outputs of other targets stay as `inner` gives them."""

    def __init__(self, schema: Schema, inner: nn.Module, scalings: dict[int, Scaling]) -> None:
        super().__init__()
        self.schema, self.inner, self.takes_unseen_tasks = schema, inner, takes_unseen(inner)
        self.scalings = nn.ModuleDict({str(at): scaling for at, scaling in scalings.items()})
        self.settings = {"name": "calibrated", "inner": inner.settings, "targets": list(scalings)}

    def forward(self, inputs: Inputs) -> Tensor:
        targets = self.schema.targets
        parts = list(self.inner(inputs).double().split([target.width for target in targets]))
        for key, scaling in self.scalings.items():
            at = int(key)
            parts[at] = targets[at].outputs_for_logits(scaling(targets[at].logits(parts[at]), inputs.group))
        return torch.cat(parts)


@MODULES.register("calibrated")
def stored_calibrated(schema: Schema, *, inner: dict[str, Any], targets: list[int]) -> Calibrated:
    def blank(target: Task) -> Scaling:
        offsets = torch.zeros(len(target.classes), schema.group_count + 1, dtype=torch.float64)
        return Scaling(torch.ones_like(offsets[:1]), offsets)

    scalings = {at: blank(target) for at, target in enumerate(schema.targets) if at in targets}
    return Calibrated(schema, MODULES.build(inner, schema), scalings)


@dataclass(frozen=True)
class Calibration:
    """A fitted calibration, which changes a model and predictions that are already made in the same way."""

    schema: Schema
    scalings: dict[int, Scaling]

    def of_model(self, model: Predictor) -> Predictor:
        if not self.scalings:
            return model
        device = device_of(model.module)
        scalings = {at: Scaling(each.slope, each.offsets).to(device) for at, each in self.scalings.items()}
        return replace(model, module=Calibrated(model.schema, model.module, scalings).eval())

    def of_rows(self, rows: Predicted) -> Predicted:
        targets, group = self.schema.targets, rows.split.rows.inputs.group
        parts = list(torch.from_numpy(rows.predictions).T.split([target.width for target in targets]))
        for at, scaling in self.scalings.items():
            logits = scaling(targets[at].log_chances(parts[at]), group)
            parts[at] = targets[at].activate(targets[at].outputs_for_logits(logits))
        return replace(rows, predictions=torch.cat(parts).T.contiguous().numpy())


def uncalibrated(model: Predictor) -> Predictor:
    """The model as it was trained, to go on training it."""
    return replace(model, module=model.module.inner) if isinstance(model.module, Calibrated) else model
