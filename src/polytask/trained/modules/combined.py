"""Combines several models into one, and lets a member see only some columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.features import INPUT_TYPES
from polytask.schema import Schema
from polytask.tasks.base import Rule
from polytask.trained.model import Model
from polytask.trained.modules import MODULES
from polytask.trained.outputs import takes_unseen


class Combined(nn.Module):
    """Combines its members' outputs for each task by the `rule`.

    `weights` are [members, S, groups]: one for all groups, or G, or G + 1 with the last for an unseen task.
    """

    weights: Tensor

    def __init__(self, schema: Schema, members: Sequence[nn.Module], rule: Rule, groups: int = 1) -> None:
        super().__init__()
        self.schema = schema
        self.members = nn.ModuleList(members)
        self.rule = rule
        self.settings = {
            "name": "combined",
            "members": [member.settings for member in members],
            "rule": rule,
            "groups": groups,
        }
        self.takes_unseen_tasks = groups in (1, schema.group_count + 1) and all(map(takes_unseen, members))
        self.register_buffer(
            "weights", torch.full((len(members), len(schema.targets), groups), 1 / len(members)).double()
        )

    def forward(self, inputs: Inputs) -> Tensor:
        outputs = torch.stack([member(inputs).double() for member in self.members])
        weights, runs = self.weights[:, :, inputs.group * (self.weights.shape[2] > 1)], self.schema.runs
        parts = outputs.split([count * target.width for target, count in runs], 1)
        combined = []
        for (target, count), part, shares in zip(runs, parts, weights.split([n for _, n in runs], 1), strict=True):
            as_rows = part.unflatten(1, (count, -1)).transpose(1, 2).flatten(2)  # the targets of a run, end to end
            found = target.combine(as_rows, shares.flatten(1)[:, None], self.rule)
            combined.append(found.unflatten(1, (count, -1)).transpose(0, 1).flatten(0, 1))
        return torch.cat(combined)


@MODULES.register("combined")
def stored_combined(schema: Schema, *, members: list[dict[str, Any]], rule: Rule, groups: int) -> Combined:
    return Combined(schema, [MODULES.build(member, schema) for member in members], rule, groups)


def combined(members: Sequence[Model], rule: Rule = "mean", weights: Tensor | None = None) -> Model:
    module = Combined(
        members[0].schema, [member.module for member in members], rule, 1 if weights is None else weights.shape[2]
    )
    module.weights[:] = 1 / len(members) if weights is None else weights
    return replace(members[0], module=module.eval(), learned={})


class View(nn.Module):
    """Blanks the inputs that are not `seen`: numbers become their median, and categories unknown."""

    def __init__(self, seen: dict[str, list[bool]]) -> None:
        super().__init__()
        self.seen = seen
        self.blanks = {name: INPUT_TYPES[name].blank for name, marks in seen.items() if marks}
        for name, marks in seen.items():
            self.register_buffer(name, ~torch.tensor(marks, dtype=torch.bool), persistent=False)

    def forward(self, inputs: Inputs) -> Inputs:
        hidden = {name: inputs[name].masked_fill(self.get_buffer(name), blank) for name, blank in self.blanks.items()}
        return inputs.replace(**hidden)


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
