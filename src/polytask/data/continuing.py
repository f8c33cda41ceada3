"""Reading new rows for a model that exists: its inputs stay as they are, and its tasks too unless others replace them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError, listing
from polytask.core.schema import Schema
from polytask.data.io.database import Database
from polytask.data.labels.reading import columns_of
from polytask.data.pool import Pool
from polytask.data.roles import Column
from polytask.data.spec import TableSpec, TaskSpec
from polytask.data.splits import TRAIN
from polytask.data.transform import Transform
from polytask.data.vocabulary import fit_vocabulary


class Base(NamedTuple):
    schema: Schema
    transform: Transform
    keeps_tasks: bool = True


def joined_tasks(base: Base, spec: TableSpec, pool: Pool) -> list[TaskSpec]:
    """The model's targets, labelled where this run names them too, and then the new ones."""
    old, given = base.transform, {task.name: task for task in spec.all_tasks}
    key = old.conventions.key
    if base.keeps_tasks and key(spec.task_column or "") != key(old.task_column or ""):
        raise PolytaskError(f"The source model has data.task_column={old.task_column or 'null'}. Set the same.")
    tasks = [given.pop(task.name, task) for task in old.labels if base.keeps_tasks]
    inputs = {key(name) for name in old.columns}
    for task in given.values():
        columns = columns_of(pool.training, task.label, f"the label of task {task.name!r}")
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


def with_new_categories(
    transform: Transform, db: Database, query: str, spec: TableSpec, split: np.ndarray
) -> Transform:
    """Those of the training rows follow the known ones. `query` gives all rows' features. Hashed columns need none."""
    rows, trains = db.create("TABLE", query), db.register(pa.table({"trains": split == TRAIN}))
    features = list(transform.features)
    for at, f in enumerate(features):
        if f.input != "numeric" and not f.buckets:
            counts = f"SELECT f{at} AS v, count(*) AS n FROM {rows} POSITIONAL JOIN {trains} WHERE trains GROUP BY v"
            column = Column(f.column, f.role, True, f.optional, f.verbatim, f.separator, f.printed, f.codes)
            found = fit_vocabulary(db, counts, column, f.input == "lists", spec, keeps_constant=True)
            joined = dict.fromkeys([*f.categories, *(() if isinstance(found, str) else found["categories"])])
            features[at] = f.model_copy(update={"categories": tuple(joined)})
    db.execute(f"DROP TABLE {rows}")
    return transform.model_copy(update={"features": tuple(features)})


def _names(tasks: Sequence[TaskSpec]) -> str:
    return listing(task.name for task in tasks)
