"""Describes what a model is built from: the tasks, and the sizes of the encoded inputs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from polytask.core.batch import ALWAYS_PRESENT, Inputs
from polytask.core.errors import PolytaskError, suggest
from polytask.core.features import INPUT_TYPES, Feature, in_input_order
from polytask.core.settings import Record
from polytask.tasks.base import AnyTask, Task


class Scale(NamedTuple):
    """A task is trained on `(label - mean) / scale`."""

    mean: float
    scale: float


class Schema(Record):
    """Describes the tasks and the inputs of a model. An encoder is built from it.

    A table has S `targets` (label columns). With a task column, each is a task in each of G `groups`. The T = S * G
    tasks are numbered target by target. Without a task column G is 1, and the tasks are the targets.

    Attributes:
        scales: By target and group, where the tasks of a target differ too much in size to share its scale.
        numeric: The number of numeric features.
        categorical: The slots of each categorical feature, the one for unknown values included.
        lists: The slots and the items per row of each list.
        image: `(height, width)` or `(height, width, channels)`, if the numbers are its pixels.
        features: Every feature, with its column's name and its vocabulary.

    Example:
        ```python
        city = schema.feature("city")
        slots = inputs[city.input][:, schema.position(city)]
        ```
    """

    targets: tuple[AnyTask, ...]
    groups: tuple[str, ...] = ()
    scales: dict[str, dict[str, Scale]] = Field(default_factory=dict)
    numeric: int = 0
    categorical: tuple[int, ...] = ()
    lists: tuple[tuple[int, int], ...] = ()
    image: tuple[int, ...] = ()
    features: tuple[Feature, ...] = Field(default=(), exclude=True, repr=False)  # stored once, with the transform

    def with_features(self, features: Sequence[Feature]) -> "Schema":
        """Returns a schema with the same tasks and these inputs."""
        inputs = _by_input(features)
        return self.replace(
            features=tuple(features),
            numeric=len(inputs.get("numeric", ())),
            categorical=tuple(feature.slots for feature in inputs.get("categorical", ())),
            lists=tuple((feature.slots, feature.items) for feature in inputs.get("lists", ())),
        )

    @cached_property
    def inputs(self) -> dict[str, list[Feature]]:
        """Maps each input that has features to them, in the order of its columns."""
        return _by_input(self.features or self._unnamed_features())

    @cached_property
    def covariates(self) -> dict[str, list[Feature]]:
        """Holds those of `inputs` that a model reads."""
        return {name: features for name, features in self.inputs.items() if INPUT_TYPES[name].is_covariate}

    @cached_property
    def exposures(self) -> dict[int, int]:
        """Maps the position of each target that has an exposure to its column in the input `exposure`."""
        columns = {feature.part: at for at, feature in enumerate(self.inputs.get("exposure", ()))}
        return {at: columns[target.name] for at, target in enumerate(self.targets) if target.name in columns}

    @cached_property
    def widths(self) -> dict[str, int]:
        """Counts the columns of each tensor of `Inputs`."""
        widths = {name: sum(feature.width for feature in features) for name, features in self.inputs.items()}
        return dict.fromkeys(ALWAYS_PRESENT, 0) | widths

    def feature(self, column: str, part: str | None = None) -> Feature:
        """Returns a column's feature. Where it has several, `part` chooses, such as a date's `month`."""
        for feature in self.features:
            if feature.column == column and part in (None, feature.part):
                return feature
        wanted = column if part is None else f"{column} ({part})"
        titles = [feature.title for feature in self.features]
        raise PolytaskError(f"The model has no input {wanted!r}. {suggest(wanted, titles)}")

    def position(self, feature: Feature) -> slice:
        """Returns a feature's columns in its input."""
        neighbours = self.inputs[feature.input]
        start = sum(earlier.width for earlier in neighbours[: neighbours.index(feature)])
        return slice(start, start + feature.width)

    def columns_of(self, name: str) -> list[str]:
        """Names, for each column of an input, the table's column that it comes from."""
        return [feature.column for feature in self.inputs.get(name, ()) for _ in range(feature.width)]

    def blank_inputs(self, rows: int) -> Inputs:
        """Returns rows of zeros, in the types and widths that the model takes."""
        tensors = {name: torch.zeros(rows, width, dtype=INPUT_TYPES[name].dtype) for name, width in self.widths.items()}
        return Inputs(**tensors, group=torch.zeros(rows, dtype=torch.int64))

    def _unnamed_features(self) -> list[Feature]:
        """Makes up the features of a schema that was given only sizes."""
        numbers = [Feature(column="", role="numeric", input="numeric")] * self.numeric
        categories = [
            Feature(column="", role="categorical", input="categorical", buckets=slots - 1) for slots in self.categorical
        ]
        lists = [
            Feature(column="", role="list", input="lists", buckets=slots - 1, items=items)
            for slots, items in self.lists
        ]
        return [*numbers, *categories, *lists]

    @cached_property
    def runs(self) -> list[tuple[Task, int]]:
        """Lists the first and the number of neighbouring targets whose outputs mean the same, for one call to serve."""
        alike = groupby(self.targets, lambda target: (target.kind, target.width) if target.shares_loss else target.name)
        return [(run[0], len(run)) for run in (list(targets) for _, targets in alike)]

    @property
    def has_qualifiers(self) -> bool:
        """Says whether a table's batches need them."""
        return any(target.has_bounds or target.label_shape for target in self.targets)

    @property
    def group_count(self) -> int:
        return max(len(self.groups), 1)

    @cached_property
    def tasks(self) -> tuple[Task, ...]:
        if not self.groups:
            return self.targets
        return tuple(
            target.model_copy(
                update={
                    "name": self.task_name(target.name, group),
                    "given": target.given and self.task_name(target.given, group),
                    **self._scale_of(target, group)._asdict(),
                }
            )
            for target in self.targets
            for group in self.groups
        )

    def _scale_of(self, target: Task, group: str) -> Scale:
        return self.scales.get(target.name, {}).get(group, Scale(target.mean, target.scale))

    def scales_of_rows(self, group: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Returns the means and the scales of rows in these groups: [N, S], or [S] if all groups have the same."""
        if not self.scales:
            means = np.array([target.mean for target in self.targets])
            return means, np.array([target.scale for target in self.targets])
        by_group = np.array([Scale(task.mean, task.scale) for task in self.tasks]).reshape(len(self.targets), -1, 2)
        with_unseen = np.concatenate([by_group, by_group.mean(1, keepdims=True)], 1)
        means, scales = with_unseen.transpose(2, 1, 0)[:, group.numpy()]
        return means, scales

    @cached_property
    def rescaling(self) -> np.ndarray:
        """Holds the slopes and shifts [2, O, G + 1] from outputs on a task's own scale to outputs on its target's.

        The last group is one that training lacked, and has the mean of the others.
        """
        lines = []
        for at, target in enumerate(self.targets):
            tasks = self.tasks[at * self.group_count : (at + 1) * self.group_count]
            points = torch.tensor([0.0, 1.0], dtype=torch.float64).expand(target.width, 2)
            lines.append(np.stack([target.outputs_from(task, points).numpy() for task in tasks], 2))
        at_zero, at_one = np.concatenate(lines).transpose(1, 0, 2)
        known = np.stack([at_one - at_zero, at_zero])
        return np.concatenate([known, known.mean(2, keepdims=True)], 2)

    def on_targets_scales(self, outputs: Tensor, group: Tensor) -> Tensor:
        """Moves a module's outputs [O, B] for rows of these groups to the targets' scales."""
        if not self.scales:
            return outputs
        slopes, shifts = outputs.new_tensor(self.rescaling).index_select(2, group)
        return outputs * slopes + shifts

    def on_own_scales(self, outputs: Tensor, group: Tensor) -> Tensor:
        """Undoes `on_targets_scales`."""
        if not self.scales:
            return outputs
        slopes, shifts = outputs.new_tensor(self.rescaling).index_select(2, group)
        return (outputs - shifts) / slopes

    def replace(self, **changes: Any) -> "Schema":
        """Returns a changed copy that, unlike pydantic's, works out its cached properties again."""
        return Schema(**{name: getattr(self, name) for name in Schema.model_fields} | changes)

    def ungrouped(self, **changes: Any) -> "Schema":
        return self.replace(groups=(), scales={}, **changes)

    def task_name(self, target: str, group: str) -> str:
        return group if len(self.targets) == 1 else f"{group}.{target}"

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Says where each target starts among a model's O outputs. The last entry is O."""
        return tuple(accumulate((target.width for target in self.targets), initial=0))

    @cached_property
    def chains(self) -> tuple[tuple[int, ...], ...]:
        """Lists, for each target, the funnel steps that lead to it, with itself last."""
        position = {target.name: index for index, target in enumerate(self.targets)}

        def chain(index: int) -> tuple[int, ...]:
            given = self.targets[index].given
            return (*(chain(position[given]) if given else ()), index)

        return tuple(map(chain, range(len(self.targets))))


def can_rescale(target: Task) -> bool:
    """Whether its labels are scaled, and its outputs go from one scale to another by a slope and a shift."""
    other = target.scaled_to(3.0, 5.0)
    if other is target or not target.defines("outputs_from"):
        return False
    points = torch.tensor([-1.0, 0.0, 1.0, 2.0], dtype=torch.float64).expand(target.width, 4)
    steps = target.scaled_to(2.0, 3.0).outputs_from(other, points).diff()
    return torch.allclose(steps, steps[:, :1])


def _by_input(features: Sequence[Feature]) -> dict[str, list[Feature]]:
    names = in_input_order({feature.input for feature in features})
    by_input = {name: [feature for feature in features if feature.input == name] for name in names}
    return {name: own for name, own in by_input.items() if own}
