"""How much each label counts in its task's loss."""

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.core.schema import Task
from polytask.data.labels import class_index
from polytask.data.reading.table import Table, find_column
from polytask.data.spec import TaskSpec


def read_weights(table: Table, spec: TaskSpec) -> np.ndarray:
    if spec.weight is None:
        return np.ones(table.rows)
    name = find_column([table], spec.weight, f"`weight` of task {spec.name!r}")
    sql = table.read(name, "numeric", refusal="A weight must be a number: mend the cell.")
    return table.db.arrow(f"SELECT {sql} FROM {table.relation}").column(0).to_numpy()


def training_weights(spec: TaskSpec, task: Task, values: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
    """Row weight times class weight, scaled to a mean of 1 over the labelled rows.

    An unlabelled row is weighted as a negative, which it becomes if a funnel trains over the entire space.
    """
    observed = ~np.isnan(values)
    if not observed.any():  # a task that a source model brings along
        return np.ones(len(values))
    if not (row_weights[observed] >= 0).all():
        raise PolytaskError(
            f"The weight column {spec.weight!r} is empty or negative in a row labelled for {spec.name!r}. Mend it."
        )
    weights = np.where(row_weights >= 0, row_weights, 0)
    if spec.class_weight is not None:
        labels = np.nan_to_num(values).astype(int)
        per_class = np.ones(len(task.classes))
        if isinstance(spec.class_weight, dict):
            for name, weight in spec.class_weight.items():
                per_class[class_index(task.classes, name, f"`class_weight` of task {spec.name!r}")] = weight
        else:
            per_class /= np.bincount(labels[observed], minlength=len(per_class)).clip(1)
        weights = weights * per_class[labels]
    if not weights[observed].any():
        raise PolytaskError(f"Every training row of {spec.name!r} has weight 0. Check `weight` and `class_weight`.")
    return np.asarray(weights / weights[observed].mean())
