"""Turns predictions and labels into named columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from polytask.core.errors import PolytaskError
from polytask.metrics.rank_score import RANK_SCORE, rank_scores
from polytask.metrics.scores import outcomes, target_outcomes
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.tables.spec import refuse_collisions


def prediction_columns(
    schema: Schema,
    predictions: np.ndarray,
    thresholds: Mapping[str, Any],
    combine: Mapping[str, float],
    bounds: Mapping[str, Mapping[str, np.ndarray]] | None = None,
) -> pa.Table:
    """Names the predictions. `bounds` has further columns for some targets, by suffix. A threshold may be by row."""
    names: list[str] = []
    columns: list[Any] = []
    for outcome in outcomes(schema):
        own = outcome.target.columns(outcome.outputs(schema, predictions), thresholds.get(outcome.name))
        for suffix, column in [*own.items(), *(bounds or {}).get(outcome.name, {}).items()]:
            names.append(outcome.name + suffix)
            columns.append(column)
    if combine:
        names.append(RANK_SCORE)
        columns.append(rank_scores(schema, predictions, combine))
    return pa.table(columns, names=names)


def label_columns(schema: Schema, values: np.ndarray) -> pa.Table:
    """Gives the labels in the terms of the predictions: 0 or 1, a class, or a value."""
    columns = [outcome.target.label_column(outcome.labels(schema, values)) for outcome in outcomes(schema)]
    return pa.table(columns, names=[f"{outcome.name}.label" for outcome in outcomes(schema)])


def qualifier_columns(schema: Schema, held_out: Predicted) -> dict[str, Any]:
    if (qualifiers := held_out.split.rows.qualifiers) is None:
        return {}
    return {
        outcome.name + suffix: column
        for outcome, own in zip(target_outcomes(schema), qualifiers.T.numpy(), strict=True)
        for suffix, column in outcome.target.stored_columns(outcome.outputs(schema, held_out.predictions), own).items()
    }


def check_names(schema: Schema, with_decisions: bool, combine: Mapping[str, float] | None = None) -> None:
    """Refuses tasks whose output columns would collide, and a `combine` that does not suit them."""
    events = [outcome.name for outcome in outcomes(schema) if with_decisions and outcome.target.is_event]
    predictions = prediction_columns(
        schema, np.empty((0, schema.offsets[-1])), dict.fromkeys(events, 0.5), combine or {}
    )
    labels = label_columns(schema, np.empty((0, len(schema.targets))))
    require_distinct(predictions.column_names + labels.column_names)


def require_distinct(names: Iterable[str]) -> None:
    try:
        refuse_collisions(names)
    except ValueError as error:
        raise PolytaskError(str(error)) from None
