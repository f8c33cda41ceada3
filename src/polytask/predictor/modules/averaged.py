"""Averages models that were each fitted with a transform of their own, as folds are.

It is an ordinary model whose features are those of all its members, and each member picks out its own. So whatever
predicts, explains or exports need not know of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from polytask.core.batch import Inputs
from polytask.core.features import Feature
from polytask.predictor.predictor import Predictor
from polytask.schema import Schema
from polytask.tables.joins import KeptTable
from polytask.trained.modules import MODULES
from polytask.trained.modules.combined import Combined
from polytask.trained.outputs import takes_unseen

ENOUGH_LABELS = 30
FAIR_SHARE = 0.5
NO_SAY = 1e-30  # of a model in a task that it has not learned: its prediction stands only where there is no other


def has_learned(labelled: np.ndarray) -> np.ndarray:
    """Says whether each model had enough training rows in each task, or a fair share for its size. Both are [M, ., .]."""
    sizes = labelled.sum((1, 2), keepdims=True)
    fair = FAIR_SHARE * labelled.max(0) * sizes / max(sizes.max(), 1)
    return np.asarray((labelled > 0) & (labelled >= np.minimum(ENOUGH_LABELS, fair)))


class Member(nn.Module):
    """Makes a module with its `own` schema work as one of `schema`, in which its features stand at `features`."""

    groups: Tensor
    places: Tensor  # [O], of the outputs among its own, after which comes a zero

    def __init__(self, schema: Schema, own: Schema, features: Sequence[int], module: nn.Module) -> None:
        super().__init__()
        self.schema, self.own, self.module = schema, own, module
        self.takes_unseen_tasks = takes_unseen(module)
        self.settings = {
            "name": "member",
            "layout": own.model_dump(mode="json"),
            "features": list(features),
            "module": module.settings,
        }
        for name, columns in _columns(schema, features).items():
            self.register_buffer(f"columns_{name}", torch.tensor(columns, dtype=torch.int64), persistent=False)
        unknown = len(own.groups) if self.takes_unseen_tasks else 0  # a member that cannot has no weight there
        positions = {group: at for at, group in enumerate(own.groups)}
        groups = [positions.get(group, unknown) for group in schema.groups]
        self.register_buffer("groups", torch.tensor([*groups, unknown]), persistent=False)
        self.is_alike = are_alike(own, schema)
        starts = {target.name: start for target, start in zip(own.targets, own.offsets, strict=False)}
        places = [
            starts[each.name] + at if each.name in starts else own.offsets[-1]
            for each in schema.targets
            for at in range(each.width)
        ]
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        if self.is_alike:
            outputs = self.module(inputs).double()
            return outputs if len(outputs) == len(self.places) else pad(outputs, (0, 0, 0, 1))[self.places]
        tensors = {name: self._picked(inputs, name) for name in self.own.widths}
        group = self.groups[inputs.group]
        outputs = self.own.on_targets_scales(self.module(Inputs(**tensors, group=group)).double(), group)
        parts = outputs.split([target.width for target in self.own.targets])
        learned = {own.name: (own, part) for own, part in zip(self.own.targets, parts, strict=True)}
        blank = torch.zeros_like(outputs[:1])  # for a target that it left out, where it has no weight
        moved = [
            target.outputs_from(*learned[target.name]) if target.name in learned else blank.expand(target.width, -1)
            for target in self.schema.targets
        ]
        return self.schema.on_own_scales(torch.cat(moved), inputs.group)

    def _picked(self, inputs: Inputs, name: str) -> Tensor:
        columns = self.get_buffer(f"columns_{name}")
        return inputs[name].index_select(1, columns) if len(columns) else inputs[name][:, :0]


def are_alike(own: Schema, whole: Schema) -> bool:
    """Says whether `own` differs at most by lacking some targets, as the schema of a refit does."""
    targets = {target.name: (target, whole.scales.get(target.name)) for target in whole.targets}
    has_same_rows = own.features == whole.features and own.groups == whole.groups
    return has_same_rows and all(targets[each.name] == (each, own.scales.get(each.name)) for each in own.targets)


def _columns(schema: Schema, features: Sequence[int]) -> dict[str, list[int]]:
    """Finds where those features are in each input."""
    starts, widths = [], dict.fromkeys(schema.widths, 0)
    for feature in schema.features:
        starts.append(widths[feature.input])
        widths[feature.input] += feature.width
    columns: dict[str, list[int]] = {name: [] for name in widths}
    for at in features:
        columns[schema.features[at].input] += range(starts[at], starts[at] + schema.features[at].width)
    return columns


@MODULES.register("member")
def stored_member(schema: Schema, *, layout: dict[str, Any], features: list[int], module: dict[str, Any]) -> Member:
    if not all(0 <= at < len(schema.features) for at in features):
        raise ValueError("a member has a feature that the model lacks")
    own = Schema.model_validate(layout).with_features([schema.features[at] for at in features])
    return Member(schema, own, features, MODULES.build(module, own))


def averaged(
    models: Sequence[Predictor], labelled: Sequence[Tensor], whole: Schema, shares: Tensor | None = None
) -> Predictor:
    """Returns a model in which each task averages the models that have learned it.

    `whole` gives the order of the targets and of the task column's values. `labelled` has each model's training rows
    for those targets. `shares` [models, S] weigh the models for each target, and are 0 where a model lacks it.
    """
    features, positions = _all_features(models)
    known = {group for model in models for group in model.schema.groups}
    names = [target.name for target in whole.targets]
    targets = {target.name: target for model in reversed(models) for target in model.schema.targets}
    labels = {label.name: label for model in reversed(models) for label in model.transform.labels}
    of_all = {"features": tuple(features), "joins": _all_joins(models), "labels": tuple(labels[name] for name in names)}
    transform = models[0].transform.model_copy(update=of_all)
    schema = transform.schema_for(
        [targets[name] for name in names], [group for group in whole.groups if group in known]
    ).replace(scales=whole.scales)

    members = [Member(schema, model.schema, own, model.module) for model, own in zip(models, positions, strict=True)]
    rows = np.stack([_labelled(schema, model.schema, own) for model, own in zip(models, labelled, strict=True)])
    weights = torch.tensor(np.where(has_learned(np.maximum(rows, 0)), 1, NO_SAY) * (rows >= 0))
    if shares is not None:
        weights *= shares[:, :, None]
    module = Combined(schema, members, "mean", weights.shape[2])
    module.weights[:] = weights / weights.sum(0)
    return Predictor(schema, module.eval(), transform=transform)


def members_of(model: Predictor) -> list[Predictor]:
    """Takes an average apart, into models with their own transforms. Any other model has no members."""
    members = list(model.module.members) if isinstance(model.module, Combined) else []
    return [
        replace(
            model,
            schema=member.own,
            module=member.module,
            transform=model.transform.model_copy(update={"features": member.own.features}),
        )
        for member in members
        if isinstance(member, Member)
    ]


def _all_features(models: Sequence[Predictor]) -> tuple[list[Feature], list[list[int]]]:
    """Returns the distinct features, and the positions of each model's among them."""
    features: list[Feature] = []
    position_of: dict[str, int] = {}

    def position(feature: Feature) -> int:
        at = position_of.setdefault(feature.model_dump_json(), len(features))
        if at == len(features):
            features.append(feature)
        return at

    return features, [list(map(position, model.transform.features)) for model in models]


def _all_joins(models: Sequence[Predictor]) -> tuple[KeptTable, ...]:
    """Merges the models' side tables, which differ only by a column that was constant in one fold."""
    tables: list[KeptTable] = []
    for model in sorted(models, key=lambda model: -sum(len(table.columns) for table in model.transform.joins)):
        known = {name for table in tables for name in table.columns}
        tables += [table for table in model.transform.joins if not known.issuperset(table.columns)]
    return tuple(tables)


def _labelled(schema: Schema, own: Schema, labelled: Tensor) -> np.ndarray:
    """Lays out a model's training rows as [S, G + 1], or [S, 1] without a task column. A group that it lacks has -1."""
    by_target = labelled.view(len(schema.targets), -1).numpy()
    if not schema.groups:
        return by_target
    positions = {group: at for at, group in enumerate(schema.groups)}
    rows = np.full((len(schema.targets), len(schema.groups) + 1), -1)
    rows[:, [positions[group] for group in own.groups]] = by_target
    rows[:, -1] = by_target.sum(1)
    return rows
