"""Ranks many candidates for one context, such as a user."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, listing
from polytask.metrics.rank_score import RANK_SCORE
from polytask.predictor.keeping import as_frame
from polytask.predictor.predicting import columns_for, plain_inputs
from polytask.predictor.table_model import TableModel, with_unseen_tasks
from polytask.tables.io.database import database
from polytask.tables.io.frames import as_arrow, library_of
from polytask.tables.io.table import Table
from polytask.tables.scoring import Reader, as_rows, stream_inputs
from polytask.trained.outputs import takes_unseen


def rank(
    model: TableModel, context: Any, candidates: Any, top: int | None, unseen_tasks: bool, reading: Mapping[str, Any]
) -> Any:
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise PolytaskError(f"top must be a whole number from 1 up, or None for all candidates, not {top!r}.")
    require_ranking(model)
    scorer = with_unseen_tasks(model) if unseen_tasks else model
    inputs = (
        None if reading or context is None else plain_inputs(model, candidates, takes_unseen(scorer.module), context)
    )
    if inputs is None:
        inputs, given = _read(scorer, context, candidates, reading)
    else:
        given = as_arrow(as_rows(candidates, model.transform), model.transform.conventions.rules.keeps_types)
    predicted = columns_for(scorer, inputs)
    kept = {at: name for at, name in enumerate(given.column_names) if name not in predicted.column_names}
    result = pa.table(
        [*given.select(list(kept)).columns, *predicted.columns], names=[*kept.values(), *predicted.column_names]
    )
    frame = as_frame(result, candidates, list(kept), list(kept.values()))
    best = best_first(predicted, top)
    return frame[best] if library_of(frame) == "polars" else frame.take(best)


def require_ranking(model: TableModel) -> None:
    if not model.combine:
        example = {target.name: 1 for target in model.schema.targets[:2]}
        raise PolytaskError(
            f"This model has no score to rank by. Train with combine, or set model.combine = {example}."
        )


def best_first(predicted: pa.Table, top: int | None) -> np.ndarray:
    return np.argsort(-predicted[RANK_SCORE].to_numpy(), kind="stable")[:top]


def _read(model: TableModel, context: Any, candidates: Any, reading: Mapping[str, Any]) -> tuple[Inputs, pa.Table]:
    """Returns the inputs, and the candidates as they were given."""
    with database(frugal=True) as db:
        reader = Reader(db, model.transform, reading)
        shared, own = reader.table(context, title="The context"), reader.whole_table(candidates)
        if shared.rows != 1:
            raise PolytaskError(f"The context has {shared.rows:,} rows. Give one, as a dict of its columns.")
        inputs = _inputs(model, reader, shared, own) if own.rows else model.schema.blank_inputs(0)
        return inputs, pa.table(
            [own.original(name).read_all().column(0) for name in own.own_names], names=own.own_names
        )


def _inputs(model: TableModel, reader: Reader, context: Table, candidates: Table) -> Inputs:
    """Encodes the candidates. The context's features are encoded once, and repeated for each."""
    transform = model.transform
    needed = [*transform.columns, *filter(None, [transform.task_column])]
    if both := [name for name in (*needed, *transform.key_columns) if name in context and name in candidates]:
        raise PolytaskError(
            f"The context and the candidates both have {listing(map(repr, dict.fromkeys(both)))}. Remove one."
        )
    shared, own = reader.with_joins(context), reader.with_joins(candidates)
    if lacking := transform.lacking_columns(shared, own):
        raise PolytaskError(
            f"Neither the context nor the candidates have {listing(map(repr, lacking))}. Add it to one."
        )
    of_context = [name for name in needed if name in context or (name in shared and name not in own)]

    inputs = model.schema.blank_inputs(candidates.rows)
    for table, names in ((shared, of_context), (own, [name for name in needed if name not in of_context])):
        if names:
            _fill(inputs, model, table, names)
    return inputs


def _fill(inputs: Inputs, model: TableModel, table: Table, names: Sequence[str]) -> None:
    schema, transform = model.schema, model.transform
    features = tuple(feature for feature in transform.features if feature.column in names)
    task_column = transform.task_column if transform.task_column in names else None
    part = transform.model_copy(update={"features": features, "task_column": task_column})
    encoded = Inputs.concatenate(list(stream_inputs(table, schema, part, takes_unseen(model.module))))
    for name in {feature.input for feature in features}:
        inputs[name][:, torch.tensor([column in names for column in schema.columns_of(name)])] = encoded[name]
    if task_column:
        inputs.group[:] = encoded.group
