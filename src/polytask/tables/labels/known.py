"""Makes the features of `data.known`, and says which tasks must not see each."""

from collections.abc import Sequence

import numpy as np

from polytask.columns.known import KNOWN
from polytask.core.errors import PolytaskError, suggest
from polytask.core.features import Feature
from polytask.schema import Schema
from polytask.tables.io.expressions import columns_of
from polytask.tables.labels.sets import SEPARATOR
from polytask.tables.sources import Sources, label_columns
from polytask.tables.spec import TaskSpec
from polytask.tasks.base import Task

MOST_KNOWN = 300


def known_features(
    sources: Sources, specs: Sequence[TaskSpec], targets: Sequence[Task], existing: Sequence[Feature]
) -> list[Feature]:
    """Returns those that are not among the `existing` ones of a model."""
    wanted = dict.fromkeys(at for name in sources.spec.known for at in _named(sources, specs, name))
    if not (wanted := {at: None for at in wanted if all(feature.part != specs[at].name for feature in existing)}):
        return []
    if len(wanted) > MOST_KNOWN:
        raise PolytaskError(f"data.known has {len(wanted):,} tasks; the limit is {MOST_KNOWN}. Name fewer.")
    if lacking := [
        task for task in targets if not task.defines("outputs_for") and not task.defines("outputs_for_mean")
    ]:
        raise PolytaskError(f"data.known cannot inform {lacking[0].name!r}. Give its kind an `outputs_for`.")

    tables, chains = sources.training, Schema(targets=tuple(targets)).chains
    read = [
        {*label_columns(tables, spec), *(columns_of(tables, spec.where, "where") if spec.where else ())}
        for spec in specs
    ]
    features: dict[tuple[str, str | None], Feature] = {}
    for at in sorted(wanted):
        spec, target = specs[at], targets[at]
        if target.label_shape:
            raise PolytaskError(f"An event's time is never an input, so remove {spec.name!r} from data.known.")
        if not any(spec.label in table for table in tables):
            raise PolytaskError(
                f"The label of {spec.name!r} is SQL, and data.known takes columns. Make it one, or remove it."
            )
        (column,) = label_columns(tables, spec)
        # A task never sees a column of its own label, nor of another step of its funnel.
        hidden_from = [
            other.name
            for place, other in enumerate(specs)
            if any(column in read[step] for chain in chains if place in chain for step in chain)
        ]
        role = "known_set" if spec.item is not None else "known_class" if target.has_classes else "known_number"
        classes = [other.item for other in specs if other.label == spec.label] if spec.item else list(target.classes)
        fitted = {"classes": classes, "item": spec.item, "range": _range(target), "hidden_from": hidden_from}
        feature = Feature(column=column, role=role, part=spec.name, input=KNOWN, optional=True, fitted=fitted)
        features.setdefault((column, spec.item), feature.replace(separator=spec.separator or SEPARATOR))
    if all(len(feature.fitted["hidden_from"]) == len(specs) for feature in features.values()):
        raise PolytaskError("data.known would have no effect, since a task never sees its own label. Add a target.")
    return list(features.values())


def _range(target: Task) -> list[float]:
    """Returns the lowest and the highest label in its own units. Both are finite in float32, also when transformed."""
    low, high = target.in_units(np.clip(target.label_range, -1e30, 1e30)).tolist()
    return [low + 1e-6 * abs(low) * target.defines("transformed"), high]


def _named(sources: Sources, specs: Sequence[TaskSpec], name: str) -> list[int]:
    """Finds the task of this name, or else those of this column."""
    key = sources.conventions.key
    found = [at for at, spec in enumerate(specs) if spec.name == name]
    if not (found := found or [at for at, spec in enumerate(specs) if key(spec.label) == key(name)]):
        raise PolytaskError(f"Unknown target {name!r} in data.known. {suggest(name, [spec.name for spec in specs])}")
    return found
