"""Chooses the columns of a comparison's table, which are the metrics that it shows for each task."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator

from polytask.core.errors import PolytaskError, suggest
from polytask.core.settings import Names, as_list

# Metrics for every task that has them, or by task.
Asked = Annotated[
    Names | dict[str, Names], BeforeValidator(lambda value: value if isinstance(value, Mapping) else as_list(value))
]
Directions = Mapping[str, bool]  # by metric, whether lower is better


class Column(NamedTuple):
    task: str
    metric: str
    lower_is_better: bool


def chosen_metrics(asked: Asked, offered: Mapping[str, Directions]) -> dict[str, Directions]:
    """Returns those that were asked for among each task's `offered` ones. A task may get none."""
    if not isinstance(asked, Mapping):
        known = {name for own in offered.values() for name in own}
        if unknown := [name for name in asked if name not in known]:
            raise PolytaskError(f"No task has a metric {unknown[0]!r} with a direction. {suggest(unknown[0], known)}")
        return {task: {name: own[name] for name in asked if name in own} for task, own in offered.items()}
    for task, names in asked.items():
        if task not in offered:
            raise PolytaskError(f"metrics names the unknown task {task!r}. {suggest(task, offered)}")
        if unknown := [name for name in names if name not in offered[task]]:
            raise PolytaskError(
                f"{task!r} has no metric {unknown[0]!r} with a direction. {suggest(unknown[0], offered[task])}"
            )
    return {task: {name: own[name] for name in asked.get(task, ())} for task, own in offered.items()}
