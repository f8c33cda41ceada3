"""Reading new rows for a model that exists: its inputs stay as they are, and its tasks too unless others replace them."""

from collections.abc import Sequence
from typing import NamedTuple

from polytask.core.errors import PolytaskError, listing
from polytask.schema import Schema
from polytask.tables.inputs.transform import Transform
from polytask.tables.labels.reading import columns_of
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec, TaskSpec


class Base(NamedTuple):
    schema: Schema
    transform: Transform
    keeps_tasks: bool = True
    grows: bool = False  # its vocabularies gain the new categories


def joined_tasks(base: Base, spec: TableSpec, sources: Sources) -> list[TaskSpec]:
    """The model's targets, labelled where this run names them too, and then the new ones."""
    old = base.transform
    given = {task.name: task for task in spec.all_tasks}
    key = old.conventions.key
    if base.keeps_tasks and key(spec.task_column or "") != key(old.task_column or ""):
        raise PolytaskError(f"The source model has data.task_column={old.task_column or 'null'}. Set the same.")
    tasks = [given.pop(task.name, task) for task in old.labels if base.keeps_tasks]
    inputs = {key(name) for name in old.columns}
    for task in given.values():
        columns = columns_of(sources.training, task.label, f"the label of task {task.name!r}")
        if leaked := [name for name in columns if key(name) in inputs]:
            raise PolytaskError(
                f"The source model reads {listing(map(repr, leaked))} as an input, so it cannot be the label of "
                f"{task.name!r}. Train the source with that column in data.drop."
            )
    if given and old.task_column and base.keeps_tasks:
        raise PolytaskError(
            f"With a task column, new tasks are its new values. Keep the source's targets: {_names(old.labels)}."
        )
    return [*tasks, *given.values()]


def _names(tasks: Sequence[TaskSpec]) -> str:
    return listing(task.name for task in tasks)
