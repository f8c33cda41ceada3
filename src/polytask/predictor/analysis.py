"""Finds a finished model's thresholds, and the relations of its tasks, from its validation rows."""

import numpy as np
import torch

from polytask.core.batch import Inputs
from polytask.core.seeds import generator
from polytask.core.weighted_metrics import best_threshold
from polytask.metrics.relations import block_correlation
from polytask.metrics.scores import outcomes
from polytask.predictor.table_model import TableModel
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.trained.model import predictions_for

RELATED_CELLS = 20_000  # rows times groups


def tune_thresholds(schema: Schema, held_out: Predicted) -> dict[str, float]:
    """Finds each binary outcome's threshold with the best F1, halfway between two neighbouring predictions."""
    val, predictions = held_out.split, held_out.predictions
    thresholds = {}
    events = [outcome for outcome in outcomes(schema) if outcome.target.is_event]
    for outcome in events:
        labels = outcome.labels(schema, val.values)
        rows = ~np.isnan(labels)
        predicted = outcome.predicted(schema, predictions)
        weights = outcome.weights(val)
        thresholds[outcome.name] = best_threshold(predicted[rows], labels[rows] == 1, weights[rows])
    return thresholds


def task_correlation(model: TableModel, inputs: Inputs) -> np.ndarray:
    """Measures how alike the tasks' predictions are [T, T] when every task is shown the same rows."""
    schema, groups = model.schema, model.schema.group_count
    rows = inputs.take(
        torch.randperm(inputs.rows, generator=generator("related"))[: min(RELATED_CELLS // groups, 2000)]
    )
    shown = (rows.replace(group=torch.full_like(rows.group, group)) for group in range(groups))
    predictions = [predictions_for(model, group_rows) for group_rows in shown]
    widths = [len(target.main_columns) for target in schema.targets]
    columns = [
        of_group[:, at : at + width]
        for at, width in zip(schema.offsets, widths, strict=False)
        for of_group in predictions
    ]
    return block_correlation(np.hstack(columns), [block.shape[1] for block in columns])
