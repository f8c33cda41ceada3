"""The fifth step of `prepare`, for labels: fits their scales and weights on the training rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polytask.schema import Scale, Schema, can_rescale
from polytask.tables.labels.inference import Labels
from polytask.tables.labels.reading import warn_of_broken_funnels
from polytask.tables.labels.scales import LabelScales
from polytask.tables.labels.weights import Weigher
from polytask.tables.sources import Sources
from polytask.tables.spec import TRAIN
from polytask.tables.suspects import warn_of_suspects
from polytask.tasks.base import Task

KEPT_LABELS = 2_000_000  # by which the tasks of a task column are compared


class FittedLabels(NamedTuple):
    targets: list[Task]
    scales: dict[str, dict[str, Scale]]  # as in `Schema`
    weighers: list[Weigher]


def fit_labels(sources: Sources, labels: Labels, parts: np.ndarray, groups: Sequence[str]) -> FittedLabels:
    spec, table, targets, known = sources.spec, labels.table, labels.targets, labels.known
    weighers = [Weigher(*pair) for pair in zip(table.specs, targets, strict=True)]
    scales = [LabelScales(target, groups, stride=-(-table.rows * len(targets) // KEPT_LABELS)) for target in targets]
    broken = np.zeros(len(targets), int)
    for block in table.blocks(targets, groups):
        trains, broken = parts[block.rows] == TRAIN, broken + block.broken
        for at, values in enumerate(block.values[trains].T):
            weights = block.weights(at)[trains]
            weighers[at].add(values, weights)
            is_weighted = spec.rules.scales_follow_weights and not targets[at].classes
            scales[at].add(values, weights if is_weighted else np.ones(len(values)), block.group[trains])
    warn_of_broken_funnels(targets, broken)

    old = {target.name: target for target in targets[: len(known.targets)]}
    is_one_fold = bool(spec.split.fold and spec.split.fold.number)
    scaled = [
        old.get(found.target.name)
        or found.scaled_target(is_one_fold or task.item is not None or bool(found.target.label_shape))
        for found, task in zip(scales, table.specs, strict=True)
    ]
    task_scales = _task_scales(scaled, scales, known) if groups and spec.rules.tasks_scale_apart else known.scales
    numbers = {
        target.name: f"y{at}"
        for at, target in enumerate(targets)
        if not target.classes and not target.defines("transformed")
    }
    warn_of_suspects(sources.db, table.relation, numbers, "the label", sources.where)
    ranking = {"top_k": spec.top_k if spec.group else 0, "ranks_negatives": spec.rules.ranks_negatives}
    return FittedLabels([target.model_copy(update=ranking) for target in scaled], task_scales, weighers)


def _task_scales(targets: Sequence[Task], found: Sequence[LabelScales], known: Schema) -> dict[str, dict[str, Scale]]:
    """Returns scales for the targets whose tasks differ in size. A task that is `known` keeps the scale that it has."""
    scales = {}
    for target, labels in zip(targets, found, strict=True):
        kept = known.scales.get(target.name, {})
        new = range(len(known.groups), len(labels.groups))
        if can_rescale(target) and (kept or labels.tasks_differ(target, new)):
            scales[target.name] = kept | {
                name: own for name, own in labels.own_scales().items() if name not in known.groups
            }
    return scales
