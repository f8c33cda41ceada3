"""Measures permutation importance: how far a task's main metric falls when one column is shuffled (Breiman 2001)."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import Inputs
from polytask.core.devices import on_device
from polytask.core.errors import PolytaskError, count
from polytask.core.seeds import generator
from polytask.metrics.scores import score
from polytask.metrics.values import main_metrics, main_value
from polytask.predictor.keeping import as_frame
from polytask.predictor.table_model import TableModel
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tables.io.frames import library_of
from polytask.tables.scoring import opened, read_split
from polytask.trained.outputs import infer, takes_unseen

COLUMNS = pa.schema({"task": pa.string(), "column": pa.string(), "importance": pa.float64(), "std": pa.float64()})


class Fall(NamedTuple):
    """Sums up how far a metric fell over the shuffles of one column."""

    mean: float
    std: float


def importance_frame(model: TableModel, data: Any, repeats: int, seed: int, reading: dict[str, Any]) -> Any:
    """Carries out `Predictor.importance`."""
    if not isinstance(repeats, Integral) or repeats < 2:
        raise PolytaskError(f"repeats must be a whole number of at least 2, which a spread needs, not {repeats!r}.")
    if not isinstance(seed, Integral):
        raise PolytaskError(f"seed must be a whole number, not {seed!r}.")
    with opened(data, model.transform, reading) as table:
        split = read_split(table, model.schema, model.transform, takes_unseen=takes_unseen(model.module))
    falls = permutation_importance(model, split, int(repeats), int(seed))
    if not falls:
        raise PolytaskError(
            f"No task can be scored on {count(len(split), 'row')}, since each one's labels are all the same. "
            "Give more rows, with varied labels."
        )
    rows = [
        {"task": task, "column": column, "importance": fall.mean, "std": fall.std}
        for task, columns in falls.items()
        for column, fall in columns.items()
    ]
    like = None if library_of(data) == "pandas" else data  # these rows are not the input's, and take no index from it
    return as_frame(pa.Table.from_pylist(rows, COLUMNS), like, [], [])


def permutation_importance(
    model: TableModel, split: Split, repeats: int, seed: int, track: Callable[[list[str]], Iterable[str]] = iter
) -> dict[str, dict[str, Fall]]:
    """Returns the falls by task and column, largest first. A task that these rows cannot score is left out."""
    module = on_device(model.module, model.device)

    def main_values(inputs: Inputs) -> dict[str, float]:
        scores = score(model.schema, infer(model.schema, module, inputs), split, only=main_metrics())
        return {name: value for name, task in scores.tasks.items() if (value := main_value(task)) is not None}

    intact = main_values(split.rows.inputs)
    falls: dict[str, dict[str, Fall]] = {task: {} for task in intact}
    for column in track(list(model.transform.columns)):
        orders = (torch.randperm(len(split), generator=generator(seed, column, repeat)) for repeat in range(repeats))
        shuffled = [main_values(_shuffled(model.schema, split.rows.inputs, column, order)) for order in orders]
        for task, value in intact.items():
            by_shuffle = value - np.array([values[task] for values in shuffled])
            falls[task][column] = Fall(float(by_shuffle.mean()), float(by_shuffle.std(ddof=1)))
    return {task: dict(sorted(columns.items(), key=lambda pair: -pair[1].mean)) for task, columns in falls.items()}


def _shuffled(schema: Schema, inputs: Inputs, column: str, order: torch.Tensor) -> Inputs:
    """Shuffles one column. All its features, such as the parts of a date, move together."""
    for name in schema.inputs:
        own = torch.tensor([source == column for source in schema.columns_of(name)])
        if own.any():
            inputs = inputs.replace(**{name: torch.where(own, inputs[name][order], inputs[name])})
    return inputs
