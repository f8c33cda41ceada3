"""What a model is built from: the tasks, and the sizes of the encoded inputs."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from polytask.core.errors import PolytaskError, suggest
from polytask.core.settings import Record

Kind = Literal["binary", "multiclass", "regression"]
LabelType = Literal["text", "integer", "float", "boolean", "date"]


class Task(Record):
    """One thing to predict. Labels are class indices, or (value - mean) / scale."""

    name: str
    kind: Kind
    classes: tuple[str, ...] = ()  # binary: (negative, positive)
    label_type: LabelType = "text"  # in which a predicted class is returned
    given: str | None = None  # the step before this one in a funnel
    mean: float = 0.0
    scale: float = 1.0
    has_std: bool = False  # a model also gives the standard deviation of its value

    @property
    def width(self) -> int:
        """How many numbers a network puts out for this task."""
        return len(self.classes) if self.kind == "multiclass" else 1 + self.has_std


def task_index(tasks: Sequence[Task], name: str, key: str) -> int:
    """The position of the task that the setting `key` names."""
    names = [task.name for task in tasks]
    if name not in names:
        raise PolytaskError(f"Unknown task {name!r} in {key}. {suggest(name, names)}")
    return names.index(name)


class Schema(Record):
    """A table has S `targets` (label columns). With a task column, each is a task in each of G `groups`.

    The T = S * G tasks are numbered target by target. Without a task column G is 1, and the tasks
    are the targets.
    """

    targets: tuple[Task, ...]
    groups: tuple[str, ...] = ()
    numeric: int = 0
    categorical: tuple[int, ...] = ()  # slots per column, the one for unknown values included
    lists: tuple[tuple[int, int], ...] = ()  # (slots, items per row) per column
    image: tuple[int, ...] = ()  # (height, width) or (height, width, channels), if the numbers are its pixels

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
                }
            )
            for target in self.targets
            for group in self.groups
        )

    def ungrouped(self, **changes: Any) -> "Schema":
        return Schema.model_validate(self.model_dump() | {"groups": ()} | changes)

    def task_name(self, target: str, group: str) -> str:
        return group if len(self.targets) == 1 else f"{group}.{target}"

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each target starts among a model's O outputs; the last entry is O."""
        return tuple(accumulate((target.width for target in self.targets), initial=0))

    @cached_property
    def chains(self) -> tuple[tuple[int, ...], ...]:
        """For each target, the funnel steps that lead to it, itself last."""
        position = {target.name: index for index, target in enumerate(self.targets)}

        def chain(index: int) -> tuple[int, ...]:
            given = self.targets[index].given
            return (*(chain(position[given]) if given else ()), index)

        return tuple(map(chain, range(len(self.targets))))
