"""Corrects any model's outputs by the labels that a row is known to have. learners/known.py fits the correction.

Shape letters: M copies, K known labels, A numbers about each, S targets, O outputs, H hidden units, B rows.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from polytask.columns.known import KNOWN
from polytask.core.batch import Inputs
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.trained.model import AnyModel
from polytask.trained.modules import MODULES
from polytask.trained.outputs import activate, takes_unseen

COPIES = 5
HIDDEN = 32
FARTHEST = 30.0  # deviations


class Correction(nn.Module):
    """Adds a linear part and a small network. Both are 0 for a task that sees none of the row's known labels.

    The linear part is a weighted mean over the known labels, so that two which tell the same do not count twice.
    """

    sees: Tensor  # [S, K] whether a target may use a label
    owner: Tensor  # [O] each output's target
    center: Tensor  # [O, 1] the mean output
    reach: Tensor  # [K, A, 1] the largest size at which evidence is taken
    trust: Tensor  # [2, S, 1] the share of either part that each target takes

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.schema, features = schema, schema.inputs[KNOWN]
        names = [target.name for target in schema.targets]
        self.known = [names.index(feature.part) for feature in features]
        self.size = max(_size(schema.targets[at]) for at in self.known)
        sees = [[name not in feature.fitted["hidden_from"] for feature in features] for name in names]
        owner = [at for at, target in enumerate(schema.targets) for _ in range(target.width)]
        self.register_buffer("sees", torch.tensor(sees).float(), persistent=False)
        self.register_buffer("owner", torch.tensor(owner), persistent=False)
        self.register_buffer("center", torch.zeros(len(owner), 1))
        self.register_buffer("reach", torch.full((len(features), self.size, 1), FARTHEST))
        self.register_buffer("trust", torch.zeros(2, len(names), 1))
        targets, outputs, known = len(names), len(owner), len(features)
        self.slopes = nn.Parameter(torch.zeros(COPIES, outputs, known, self.size))
        self.shrinks = nn.Parameter(torch.zeros(COPIES, outputs, known))
        self.overlaps = nn.Parameter(torch.full((COPIES, outputs, known), -1.0))
        self.of_labels = nn.Parameter(torch.randn(COPIES, known, HIDDEN, self.size) / (2 * known) ** 0.5)
        self.of_outputs = nn.Parameter(torch.randn(COPIES, HIDDEN, outputs) / (2 * outputs) ** 0.5)
        self.bias = nn.Parameter(torch.randn(COPIES, targets, HIDDEN, 1) / 2)
        self.last = nn.Parameter(torch.zeros(COPIES, outputs, 1, HIDDEN))

    def evidence(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        """Describes each known label beside its prediction, as [K, A, B]. The first number says that it is known."""
        predictions, parts = activate(self.schema, outputs, inputs).T, []
        for at, cells in zip(self.known, inputs[KNOWN].T.double().unbind(), strict=True):
            target, start = self.schema.targets[at], self.schema.offsets[at]
            numbers = _described(target, cells, predictions[start : start + target.width])
            is_known = ~cells.isnan()
            numbers = torch.cat([torch.ones_like(numbers[:1]), numbers])
            parts.append(nn.functional.pad(numbers.masked_fill(~is_known, 0), (0, 0, 0, self.size - numbers.shape[0])))
        return torch.stack(parts).float().minimum(self.reach).maximum(-self.reach)

    def parts(self, outputs: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what each copy's two parts add to the outputs, [M, O, B]."""
        sees, is_known = self.sees[self.owner], evidence[:, 0]
        centred = (outputs.float() - self.center).clamp(-FARTHEST, FARTHEST)
        linear = (self.slopes * sees[:, :, None]).flatten(2) @ evidence.flatten(0, 1)
        linear = linear - ((self.shrinks * sees) @ is_known) * centred
        linear = linear / (1 + (self.overlaps.exp() * sees) @ is_known)

        of_labels = (self.sees @ (self.of_labels @ _squashed(evidence)).flatten(2)).unflatten(2, (HIDDEN, -1))
        hidden = nn.functional.silu(of_labels + (self.of_outputs @ _squashed(centred))[:, None] + self.bias)
        curved = (self.last @ hidden.index_select(1, self.owner))[:, :, 0]
        return linear, curved * (sees @ is_known).clamp(max=1)

    def corrected(self, outputs: Tensor, linear: Tensor, curved: Tensor) -> Tensor:
        trust = self.trust.index_select(1, self.owner)
        return outputs + (trust[0] * linear + trust[1] * curved).to(outputs.dtype)


def _size(target: Task) -> int:
    return 1 + 2 * target.width if target.has_classes else 4


def _described(target: Task, cells: Tensor, predictions: Tensor) -> Tensor:
    """Gives a label [B], and how far it is from its predictions [W, B]: as it is and, for a number, on a log scale."""
    if target.has_classes:
        marks = (cells == torch.arange(len(target.classes), device=cells.device)[-target.width :, None]).double()
        return torch.cat([marks, marks - predictions])
    predicted = predictions[target.main_columns.index("") if "" in target.main_columns else 0]
    label, predicted = ((values - target.mean) / target.scale for values in (target.transformed(cells), predicted))
    label = label.clamp(-FARTHEST, FARTHEST)
    return torch.stack([label, label - predicted, _squashed(label) - _squashed(predicted)])


def _squashed(values: Tensor) -> Tensor:
    """Computes the inverse hyperbolic sine, in operations that ONNX has for every type."""
    return (values + (values * values + 1).sqrt()).log()


class Informed(nn.Module):
    def __init__(self, inner: nn.Module, correction: Correction) -> None:
        super().__init__()
        self.inner, self.correction, self.takes_unseen_tasks = inner, correction, takes_unseen(inner)
        self.settings = {"name": "informed", "inner": inner.settings}

    def forward(self, inputs: Inputs) -> Tensor:
        outputs = self.inner(inputs).double()
        linear, curved = self.correction.parts(outputs, self.correction.evidence(outputs, inputs))
        return self.correction.corrected(outputs, linear.mean(0), curved.mean(0))


@MODULES.register("informed")
def stored_informed(schema: Schema, *, inner: dict[str, Any]) -> Informed:
    return Informed(MODULES.build(inner, schema), Correction(schema))


def uninformed(model: AnyModel) -> AnyModel:
    return replace(model, module=model.module.inner) if isinstance(model.module, Informed) else model
