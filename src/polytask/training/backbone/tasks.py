"""Checks the `tasks` of `MultiTaskModule.from_backbone`. With no table to look at, the user states each task's kind."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ConfigDict

from polytask.core.errors import PolytaskError
from polytask.core.settings import Positive, Record, checked
from polytask.schema import Schema
from polytask.tasks.base import Task, kind_named, settings_of_kind
from polytask.tasks.checks import require_funnel, task_index


class StatedTask(Record):
    """Describes a task as the user states it. Any other key is a setting of its kind."""

    model_config = ConfigDict(extra="allow")

    name: str
    kind: str
    classes: int | tuple[str, ...] | None = None
    given: str | None = None
    mean: float = 0.0
    scale: Positive = 1.0

    @classmethod
    def known_keys(cls, values: Mapping[str, Any]) -> list[str]:
        return [*cls.model_fields, *settings_of_kind(values.get("kind"))]


def schema_for(tasks: Sequence[Mapping[str, Any]]) -> Schema:
    if not isinstance(tasks, list | tuple) or not tasks or not all(isinstance(task, Mapping) for task in tasks):
        raise PolytaskError('tasks must be a list of dicts, such as [{"name": "sign", "kind": "binary"}].')
    targets = [_task(stated, f"tasks.{index}") for index, stated in enumerate(tasks)]
    names = [task.name for task in targets]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PolytaskError(f"Two tasks are called {repeated[0]!r}. Rename one.")
    for task in targets:
        _check_funnel(task, targets)
    return Schema(targets=tuple(targets))


def _task(values: Mapping[str, Any], key: str) -> Task:
    stated = checked(StatedTask, values, key)
    task = checked(kind_named(stated.kind), stated.model_dump(exclude={"classes"}), key)
    if task.exposure_column is not None:
        raise PolytaskError(f"The `exposure` of {task.name!r} names a column, and a backbone has no table. Remove it.")
    classes = _classes(stated)
    scaled = task.model_copy(update={"mean": 0.0, "scale": 1.0}).scaled_to(2.0, 4.0)  # shows what the kind undoes
    neutral = {"mean": 0, "scale": 1}
    if unused := [name for name in neutral if getattr(stated, name) != neutral[name] == getattr(scaled, name)]:
        raise PolytaskError(f"The {stated.kind} task {stated.name!r} takes no {unused[0]}. Remove it.")
    return task.model_copy(update={"classes": classes})


def _classes(stated: StatedTask) -> tuple[str, ...]:
    kind = kind_named(stated.kind)
    required = kind.class_count if kind.has_classes else 0
    given = (required or 0) if stated.classes is None else stated.classes
    classes = tuple(map(str, range(given))) if isinstance(given, int) else given
    if required is None and len(classes) < 2:
        raise PolytaskError(f'The task {stated.name!r} needs its number of classes, from 2 up: "classes": 10.')
    if required is not None and len(classes) != required:
        raise PolytaskError(
            f"The {stated.kind} task {stated.name!r} has {required or 'no'} classes, not {len(classes)}. "
            'Remove "classes", or change its kind.'
        )
    return classes


def _check_funnel(task: Task, tasks: Sequence[Task]) -> None:
    chain = [task]
    while chain[-1].given:
        earlier = tasks[task_index(tasks, chain[-1].given, "given")]
        if earlier in chain:
            raise PolytaskError(f'The funnel of {task.name!r} is a circle. Remove one "given".')
        chain.append(earlier)
    if task.given:
        require_funnel(chain[::-1])
