"""Reads and checks what a user passes as X, y, task and sample_weight."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from polytask.core.errors import InputError, suggest
from polytask.linear.grams import Cells

WAYS_TO_GIVE_TASKS = (
    "Pass `task`, or keep it in a column of X and set task_column. "
    "scikit-learn hands `task` on to score only under sklearn.set_config(enable_metadata_routing=True)."
)


def as_numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(_dense(values), float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers. For a table with text, use polytask.fit.") from None


def as_matrix(X: Any, width: int | None = None) -> np.ndarray:
    x = as_numbers(X, "X")
    if x.ndim != 2 or not x.shape[1] or width not in (None, x.shape[1]):
        raise InputError(f"X must have the shape [rows, {width or 'columns'}], not {list(x.shape)}.")
    if not np.isfinite(x).all():
        raise InputError("X has NaN or infinite cells. Fill them first.")
    return x


def per_row(values: Any, rows: int, name: str) -> np.ndarray:
    if (array := np.asarray(values)).shape != (rows,):
        raise InputError(
            f"{name} must have one value for each of the {rows:,} rows, not the shape {list(array.shape)}."
        )
    return array


def as_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(rows)
    weights = per_row(as_numbers(sample_weight, "sample_weight"), rows, "sample_weight")
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise InputError("sample_weight must be finite, may not be negative, and may not be zero in every row.")
    return weights


def distinct_tasks(task: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the tasks in order, and each row's position among them."""
    tasks = per_row(task, rows, "task")
    if tasks.dtype.kind == "f" and np.isnan(tasks).any():
        raise InputError("task has empty cells. Drop those rows, or give them a task.")
    try:
        return np.unique(tasks, return_inverse=True)
    except TypeError:
        raise InputError("The tasks must be all text or all numbers, with none missing.") from None


def as_cells(X: Any, y: Any, task: Any, sample_weight: Any) -> tuple[Cells, np.ndarray]:
    """Returns the labels in long form, and the names of their tasks."""
    x, labels = as_matrix(X), as_numbers(y, "y")
    weights = as_weights(sample_weight, len(x))
    if np.isinf(labels).any() or np.isnan(labels).all():
        raise InputError("y needs finite labels, with NaN for a missing one.")
    if task is None:
        if labels.ndim != 2 or len(labels) != len(x):
            raise InputError(
                "Give each row's task, as `task` or through task_column, "
                "or a y with a row for each row of X and a column per task."
            )
        row, index = np.nonzero(~np.isnan(labels))
        tasks, labels = np.arange(labels.shape[1]), labels[row, index]
    else:
        tasks, index = distinct_tasks(task, len(x))
        row = np.flatnonzero(~np.isnan(per_row(labels, len(x), "y")))
        index, labels = index[row], labels[row]
    if not weights[row].any():
        raise InputError("Every row that has a label has sample_weight 0. Give some a weight.")
    return Cells(x, row, index, labels, weights[row], len(tasks)), tasks


def column_names_of(X: Any) -> list[Any]:
    """Lists the columns of a pandas, Polars or Arrow frame. An array has none."""
    return list(getattr(X, "column_names", None) or getattr(X, "columns", ()))


def in_order(X: Any, names: list[Any]) -> Any:
    """Reorders a frame that has the columns `names` in another order."""
    own = column_names_of(X)
    if own == names or len(own) != len(set(names)) or set(own) != set(names):
        return X
    return X.select(names) if hasattr(X, "column_names") else X[names]


def inputs_and_tasks(X: Any, task: Any, task_column: str | int | None) -> tuple[Any, Any]:
    """Returns x without its task column, and each row's task."""
    if task_column is None:
        return X, task
    if task is not None:
        raise InputError(f"task_column={task_column!r} already gives each row's task. Do not pass `task` as well.")
    names = column_names_of(X)
    if len(set(names)) < len(names):
        raise InputError("X has two columns of one name. Rename one.")
    columns = [np.asarray(X[name]) for name in names] if names else _columns_of_array(X)
    if len(columns) < 2:
        raise InputError("X needs the task column and at least one input column.")
    tasks = columns.pop(_position(task_column, names, len(columns)))
    if tasks.dtype.kind == "f" and np.isnan(tasks).any():
        raise InputError(f"task_column={task_column!r} has empty cells. Drop those rows, or give them a task.")
    if tasks.dtype.kind == "f" and (tasks % 1 == 0).all():  # an array of floats has made the task 3 into 3.0
        tasks = tasks.astype(int)
    return np.column_stack([as_numbers(column, "X") for column in columns]), tasks


def _dense(values: Any) -> Any:
    return values.toarray() if issparse(values) else values


def _columns_of_array(X: Any) -> list[np.ndarray]:
    array = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(_dense(X))
    return list(array.T) if array.ndim == 2 else []


def _position(task_column: str | int, names: list[Any], width: int) -> int:
    if not isinstance(task_column, str):
        if not -width <= task_column < width:
            raise InputError(f"task_column={task_column} is out of range: X has {width} columns, counted from 0.")
        return task_column
    if not names:
        raise InputError(
            f"task_column={task_column!r} is a name, and X is an array. Give the column's position, "
            'or have the steps of a Pipeline pass frames on: pipeline.set_output(transform="pandas").'
        )
    if task_column not in names:
        raise InputError(f"X has no column {task_column!r} (task_column). {suggest(task_column, map(str, names))}")
    return names.index(task_column)
