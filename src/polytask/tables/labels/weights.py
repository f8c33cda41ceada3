"""Works out how much each label counts in its task's loss."""

from functools import cached_property

import numpy as np

from polytask.core.errors import PolytaskError, warn
from polytask.tables.io.table import Table, find_column
from polytask.tables.spec import TaskSpec
from polytask.tasks.base import Task
from polytask.tasks.classification import class_index


def weight_cell(table: Table, spec: TaskSpec, required: bool) -> str:
    """Returns SQL for a task's weights. A file to score on may lack the column, and there an empty cell is weight 0."""
    if not required and str(spec.weight) not in table:
        warn(f"{table.title} has no column {spec.weight!r}, so its rows count alike for {spec.name!r}.")
        return "1::DOUBLE"
    name = find_column([table], str(spec.weight), f"`weight` of task {spec.name!r}")
    if sides := table.sides(name):
        raise PolytaskError(f"{table.first(name, f'{sides} IS NOT NULL')}. A weight must be a number: mend the cell.")
    return table.read(name, "number", refusal="A weight must be a number: mend the cell.")


class Weigher:
    """Multiplies row and class weights, scaled to a mean of 1 over the labelled rows that `add` was shown.

    An unlabelled row is weighted as a negative, which it becomes if a funnel trains over the entire space.
    """

    def __init__(self, spec: TaskSpec, task: Task) -> None:
        self.spec, self.task = spec, task
        self.rows, self.sums = np.zeros((2, max(len(task.classes), 1)))  # per class

    def add(self, values: np.ndarray, row_weights: np.ndarray) -> None:
        observed = ~np.isnan(values)
        if not (row_weights[observed] >= 0).all():
            raise PolytaskError(
                f"The weight column {self.spec.weight!r} is empty or negative in a row labelled for "
                f"{self.spec.name!r}. Mend it."
            )
        classes = self._classes(values[observed])
        self.rows += np.bincount(classes, minlength=len(self.rows))
        self.sums += np.bincount(classes, row_weights[observed], len(self.rows))

    def __call__(self, values: np.ndarray, row_weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(row_weights >= 0, row_weights, 0) * self._per_class[self._classes(values)])

    def _classes(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num(values).astype(int) if self.task.classes else np.zeros(len(values), int)

    @cached_property
    def _per_class(self) -> np.ndarray:
        spec, factors = self.spec, np.ones(len(self.rows))
        if not self.rows.any():  # a task that a source model brings along
            return factors
        if isinstance(spec.class_weight, dict):
            for name, weight in spec.class_weight.items():
                factors[class_index(self.task.classes, name, f"`class_weight` of task {spec.name!r}")] = weight
        elif spec.class_weight:
            factors /= self.rows.clip(1)
        if not (total := factors @ self.sums):
            raise PolytaskError(f"Every training row of {spec.name!r} has weight 0. Check `weight` and `class_weight`.")
        return np.asarray(factors * self.rows.sum() / total)
