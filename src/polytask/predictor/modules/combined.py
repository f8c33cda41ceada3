"""Several models as one, and a model that sees only some columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from polytask.core.batch import PADDING, UNKNOWN, Inputs
from polytask.core.schema import Schema, Task
from polytask.predictor.outputs import takes_unseen
from polytask.predictor.predictor import Predictor
from polytask.predictor.storage import MODULES

Rule = Literal["mean", "vote", "boost"]
FLOOR = {"mean": 1e-15, "vote": 1e-3}  # under a probability


class Combined(nn.Module):
    """`weights` are [members, S, G or 1]. Values are averaged. For classes:

    `mean` averages probabilities, `vote` gives each class its share of the votes, and `boost` sums votes as logits.
    """

    weights: Tensor

    def __init__(self, schema: Schema, members: Sequence[nn.Module], rule: Rule, groups: int = 1) -> None:
        super().__init__()
        self.schema, self.members, self.rule = schema, nn.ModuleList(members), rule
        self.settings = {
            "name": "combined",
            "members": [each.settings for each in members],
            "rule": rule,
            "groups": groups,
        }
        self.takes_unseen_tasks = groups == 1 and all(map(takes_unseen, members))
        self.register_buffer(
            "weights", torch.full((len(members), len(schema.targets), groups), 1 / len(members)).double()
        )

    def forward(self, inputs: Inputs) -> Tensor:
        outputs, targets = torch.stack([member(inputs).double() for member in self.members]), self.schema.targets
        weights = self.weights if self.weights.shape[2] == 1 else self.weights[:, :, inputs.group]
        parts = zip(targets, outputs.split([each.width for each in targets], 1), weights.split(1, 1), strict=True)
        return torch.cat([self._joined(*part) for part in parts])

    def _joined(self, target: Task, outputs: Tensor, weights: Tensor) -> Tensor:
        """From [members, width, B] to [width, B]."""
        if not target.classes:
            mean = (weights * outputs[:, :1]).sum(0)
            if not target.has_std:
                return mean
            return torch.cat(
                [mean, (weights * (outputs[:, 1:].square() + (outputs[:, :1] - mean).square())).sum(0).sqrt()]
            )
        logits = torch.cat([torch.zeros_like(outputs), outputs], 1) if target.kind == "binary" else outputs
        votes = logits.argmax(1, keepdim=True) == torch.arange(logits.shape[1], device=logits.device)[:, None]
        total = (weights * (logits.softmax(1) if self.rule == "mean" else votes)).sum(0)
        total = total if self.rule == "boost" else (total + FLOOR[self.rule]).log()
        return total[1:] - total[:1] if target.kind == "binary" else total


@MODULES.register("combined")
def stored_combined(schema: Schema, *, members: list[dict[str, Any]], rule: Rule, groups: int) -> Combined:
    return Combined(schema, [MODULES.build(each, schema) for each in members], rule, groups)


def combined(members: Sequence[Predictor], rule: Rule = "mean", weights: Tensor | None = None) -> Predictor:
    module = Combined(
        members[0].schema, [each.module for each in members], rule, 1 if weights is None else weights.shape[2]
    )
    module.weights[:] = 1 / len(members) if weights is None else weights
    return replace(members[0], module=module.eval(), learned={})


class View(nn.Module):
    """Blanks the inputs that are not `seen`: numbers become their median, and categories unknown."""

    def __init__(self, seen: dict[str, list[bool]]) -> None:
        super().__init__()
        self.seen = seen
        for kind, marks in seen.items():
            self.register_buffer(kind, ~torch.tensor(marks, dtype=torch.bool), persistent=False)

    def forward(self, inputs: Inputs) -> Inputs:
        blanks = {"numeric": 0, "categorical": UNKNOWN, "lists": PADDING}
        kinds = (kind for kind, marks in self.seen.items() if marks)
        return inputs._replace(**{k: getattr(inputs, k).masked_fill(self.get_buffer(k), blanks[k]) for k in kinds})


class Viewing(nn.Module):
    def __init__(self, view: View, member: nn.Module) -> None:
        super().__init__()
        self.view, self.member, self.takes_unseen_tasks = view, member, takes_unseen(member)
        self.settings = {"name": "viewing", "seen": view.seen, "member": member.settings}

    def forward(self, inputs: Inputs) -> Tensor:
        return self.member(self.view(inputs))


@MODULES.register("viewing")
def stored_viewing(schema: Schema, *, seen: dict[str, list[bool]], member: dict[str, Any]) -> Viewing:
    return Viewing(View(seen), MODULES.build(member, schema))
