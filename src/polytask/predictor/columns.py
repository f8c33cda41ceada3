"""Predictions and labels as named columns."""

from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError
from polytask.core.schema import LabelType, Schema, Task
from polytask.data.portable import truth
from polytask.data.spec import refuse_collisions
from polytask.metrics.scores import outcomes

CLASS_VALUES: dict[LabelType, Callable[[str], Any]] = {
    "text": str,
    "integer": lambda name: int(Decimal(name)),
    "float": float,
    "boolean": truth,
    "date": datetime.fromisoformat,
}


def _classes_at(task: Task, indices: np.ndarray) -> pa.Array:
    """In the type that the labels had. An index of NaN gives null."""
    values = list(map(CLASS_VALUES[task.label_type], task.classes))
    is_huge = task.label_type == "integer" and max(values) >= 2**63
    classes = pa.array(values, pa.uint64() if is_huge else None)
    return classes.take(pa.array(np.nan_to_num(indices).astype(int), mask=np.isnan(indices)))


def prediction_columns(schema: Schema, predictions: np.ndarray, thresholds: Mapping[str, float]) -> pa.Table:
    columns = []
    for outcome in outcomes(schema):
        name, task, predicted = outcome.name, outcome.target, outcome.predicted(schema, predictions)
        if task.kind == "multiclass":
            columns.append((name, _classes_at(task, predicted.argmax(1))))
            columns += [(f"{name}.{each}", column) for each, column in zip(task.classes, predicted.T, strict=True)]
        else:
            columns.append((name, predicted))
        if task.has_std:
            columns.append((f"{name}.std", predictions[:, schema.offsets[outcome.index] + 1]))
        if name in thresholds:
            columns.append((f"{name}.decision", _classes_at(task, 1.0 * (predicted >= thresholds[name]))))
    return pa.table([column for _, column in columns], names=[name for name, _ in columns])


def label_columns(schema: Schema, values: np.ndarray) -> pa.Table:
    """Labels in the terms of the predictions: 0 or 1, a class, or a value."""
    columns = []
    for outcome in outcomes(schema):
        labels = outcome.labels(schema, values)
        if outcome.target.kind == "multiclass":
            columns.append(_classes_at(outcome.target, labels))
        else:
            columns.append(pa.array(labels, mask=np.isnan(labels)))
    return pa.table(columns, names=[f"{outcome.name}.label" for outcome in outcomes(schema)])


def check_names(schema: Schema, with_decisions: bool) -> None:
    """Refuse tasks whose output columns would collide."""
    binary = [outcome.name for outcome in outcomes(schema) if with_decisions and outcome.target.kind == "binary"]
    predictions = prediction_columns(schema, np.empty((0, schema.offsets[-1])), dict.fromkeys(binary, 0.5))
    labels = label_columns(schema, np.empty((0, len(schema.targets))))
    try:
        refuse_collisions(predictions.column_names + labels.column_names)
    except ValueError as error:
        raise PolytaskError(str(error)) from None
