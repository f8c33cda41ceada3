"""Checks the `tasks` on a user's own backbone. With no table to look at, the user states each task's kind."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torchmetrics
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from polytask.core.errors import PolytaskError, suggest
from polytask.core.settings import Positive, Record, as_list, checked
from polytask.metrics.values import LOSS, SCORE
from polytask.schema import Schema
from polytask.tasks.base import Task, kind_named, settings_of_kind
from polytask.tasks.checks import require_funnel, task_index

CUSTOM, LINEAR = "custom", "linear"
OWN = "own"  # in a stored task, in place of an object of the user's
RESERVED = (LOSS, SCORE, "rows")


class Custom(Task):
    """Leaves everything to the user's own head, loss and metrics. It is not in `KINDS`, since no table can have it."""

    metrics: ClassVar = {}
    main_metric: ClassVar = SCORE
    loss_metric: ClassVar = LOSS

    def describe(self) -> str:
        return "your own head and loss"


class StatedTask(Record):
    """Describes a task as the user states it. Any other key is a setting of its kind."""

    model_config = ConfigDict(extra="allow")

    name: str
    kind: str
    classes: int | tuple[str, ...] | None = None
    given: str | None = None
    mean: float = 0.0
    scale: Positive = 1.0
    input: str | None = None
    ignore: float | None = None
    head: Any = None
    loss: Any = None
    metrics: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def known_keys(cls, values: Mapping[str, Any]) -> list[str]:
        return [*cls.model_fields, *([] if values.get("kind") == CUSTOM else settings_of_kind(values.get("kind")))]

    @cached_property
    def task(self) -> Task:
        if self.is_custom:
            return Custom(name=self.name, kind=CUSTOM)
        fields = self.model_dump(include={"name", "kind", "given", "mean", "scale", *(self.model_extra or ())})
        return checked(kind_named(self.kind), fields, f"tasks.{self.name}").model_copy(
            update={"classes": _classes(self)}
        )

    @property
    def is_custom(self) -> bool:
        return self.kind == CUSTOM

    @property
    def has_own_head(self) -> bool:
        return self.head not in (None, LINEAR)

    @property
    def lacks_scale(self) -> bool:
        """Says whether its kind trains on scaled labels, and the user has given neither `mean` nor `scale`."""
        return (
            self.task.defines("scaled_to")
            and not self.task.label_shape
            and not {"mean", "scale"} & self.model_fields_set
        )

    def changed(self, **changes: Any) -> "StatedTask":
        return StatedTask(**{key: getattr(self, key) for key in self.model_fields_set} | changes)

    def scaled_to(self, labels: Tensor) -> "StatedTask":
        scaled = self.task.scaled_to(float(labels.mean()), float(labels.std(correction=0)) or 1.0)
        return self.changed(mean=scaled.mean, scale=scaled.scale)

    def stored(self) -> dict[str, Any]:
        """Returns what the user stated, as JSON, with `OWN` in place of each object."""
        objects = {"head": OWN if self.has_own_head else self.head, "loss": self.loss and OWN}
        plain = self.changed(**objects, metrics=dict.fromkeys(self.metrics, OWN))
        return {
            key: value
            for key, value in plain.model_dump(mode="json", exclude_unset=True).items()
            if value not in (None, {})
        }


def stated_tasks(tasks: Any) -> list[StatedTask]:
    if not isinstance(tasks, list | tuple) or not tasks or not all(isinstance(task, Mapping) for task in tasks):
        raise PolytaskError('tasks must be a list of dicts, such as [{"name": "sign", "kind": "binary"}].')
    stated = [checked(StatedTask, values, f"tasks.{index}") for index, values in enumerate(tasks)]
    names = [task.name for task in stated]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PolytaskError(f"Two tasks are called {repeated[0]!r}. Rename one.")
    for task in stated:
        _check_settings(task)
        _check_objects(task)
        _check_funnel(task.task, [other.task for other in stated])
    return stated


def with_objects(stored: Sequence[Mapping[str, Any]], tasks: Any) -> list[StatedTask]:
    """Gives stored tasks the heads, losses and metrics in the user's `tasks`. The rest stay `OWN`."""
    by_name = {task["name"]: dict(task) for task in stored}
    for task in as_list(tasks):
        if not isinstance(task, Mapping) or task.get("name") not in by_name:
            name = task.get("name") if isinstance(task, Mapping) else task
            raise PolytaskError(f"The model has no task {name!r}. {suggest(name, by_name)} Give tasks as for training.")
        own = by_name[task["name"]]
        own |= {
            key: task[key]
            for key in ("head", "loss", "metrics")
            if key in task and (key != "head" or own.get(key) == OWN)
        }
    return stated_tasks(list(by_name.values()))


def require_objects(tasks: Sequence[StatedTask]) -> None:
    """Refuses to train stored tasks whose head, loss or metrics the user has not passed again."""
    for stated in tasks:
        if any(
            isinstance(value, str) and value == OWN for value in (stated.head, stated.loss, *stated.metrics.values())
        ):
            raise PolytaskError(f"{stated.name!r} has a head, loss or metric of your own. Pass those again, in tasks=.")


def schema_of(tasks: Sequence[StatedTask]) -> Schema:
    return Schema(targets=tuple(stated.task for stated in tasks))


def _check_settings(stated: StatedTask) -> None:
    task = stated.task
    if task.exposure_column is not None:
        raise PolytaskError(f"The `exposure` of {task.name!r} names a column, and a backbone has no table. Remove it.")
    if task.defines("transformed"):
        raise PolytaskError(
            f"The kind {task.kind} is for tables. Give {task.name!r} logarithms and the kind regression."
        )
    if column := getattr(task, "event", None):
        raise PolytaskError(f"{column!r} names a column, and a backbone has no table. Give labels [B, 2]: time, event.")
    scaled = task.model_copy(update={"mean": 0.0, "scale": 1.0}).scaled_to(2.0, 4.0)  # shows what the kind undoes
    neutral = {"mean": 0, "scale": 1} | ({"given": None} if stated.is_custom else {})
    if unused := [name for name in neutral if getattr(stated, name) != neutral[name] == getattr(scaled, name)]:
        raise PolytaskError(f"The {stated.kind} task {stated.name!r} takes no {unused[0]}. Remove it.")


def _check_objects(stated: StatedTask) -> None:
    name = repr(stated.name)
    if stated.has_own_head and stated.head != OWN and not isinstance(stated.head, nn.Module):
        raise PolytaskError(f'The head of {name} is {stated.head!r}. Give an object of torch.nn.Module, or "linear".')
    if stated.loss not in (None, OWN) and (not callable(stated.loss) or isinstance(stated.loss, type)):
        raise PolytaskError(
            f"The loss of {name} is {stated.loss!r}. Give a function or a module: loss(outputs, labels)."
        )
    if stated.is_custom and not (stated.has_own_head and stated.loss):
        raise PolytaskError(f'The custom task {name} needs a module as its "head", and a "loss". Add them.')
    for title, metric in stated.metrics.items():
        if not isinstance(metric, torchmetrics.Metric) and metric != OWN:
            raise PolytaskError(f"The metric {title!r} of {name} is {metric!r}. Give an object of torchmetrics.Metric.")
        if title in RESERVED or not title.isidentifier():
            raise PolytaskError(
                f"{name} cannot have a metric called {title!r}. Choose a word other than loss, score or rows."
            )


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
