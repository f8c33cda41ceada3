"""Reading new rows for a model that exists: its inputs and tasks stay as they are, and new tasks follow them."""

from collections.abc import Sequence
from typing import NamedTuple

from polytask.core.errors import PolytaskError, listing
from polytask.core.schema import Schema
from polytask.data.labels import columns_of
from polytask.data.pool import Pool
from polytask.data.portable import fold
from polytask.data.spec import TableSpec, TaskSpec
from polytask.data.transform import Transform


class Base(NamedTuple):
    schema: Schema
    transform: Transform


def joined_tasks(base: Base, spec: TableSpec, pool: Pool) -> list[TaskSpec]:
    """The model's targets, labelled where this run names them too, and then the new ones."""
    old, given = base.transform, {task.name: task for task in spec.all_tasks}
    if fold(spec.task_column or "") != fold(old.task_column or ""):
        raise PolytaskError(f"The source model has data.task_column={old.task_column or 'null'}. Set the same.")
    tasks = [given.pop(task.name, task) for task in old.labels]
    inputs = {fold(name) for name in old.columns}
    for task in given.values():
        columns = columns_of(pool.training, task.label, f"the label of task {task.name!r}")
        if leaked := [name for name in columns if fold(name) in inputs]:
            raise PolytaskError(
                f"The source model reads {listing(map(repr, leaked))} as an input, so it cannot be the label of "
                f"{task.name!r}. Train the source with that column in data.drop."
            )
    if given and old.task_column:
        raise PolytaskError(
            f"With a task column, new tasks are its new values. Keep the source's targets: {_names(old.labels)}."
        )
    return [*tasks, *given.values()]


def _names(tasks: Sequence[TaskSpec]) -> str:
    return listing(task.name for task in tasks)
