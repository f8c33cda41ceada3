"""Carries out `Predictor.predict`: it turns rows into inputs, and inputs into named columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from polytask.core.batch import Inputs
from polytask.predictor.columns import prediction_columns, require_distinct
from polytask.predictor.conformal import Intervals
from polytask.predictor.keeping import kept_names, maybe_kept, with_kept
from polytask.predictor.table_model import TableModel
from polytask.tables.io.table import Table
from polytask.tables.plain_rows import PlainReader
from polytask.tables.scoring import as_rows, opened, stream_inputs
from polytask.trained.model import predictions_for
from polytask.trained.outputs import takes_unseen

# Kept apart from the models, which can then be pickled and copied.
PLAIN_READERS: WeakKeyDictionary[TableModel, PlainReader] = WeakKeyDictionary()


def plain_reader(model: TableModel) -> PlainReader:
    if model not in PLAIN_READERS:
        PLAIN_READERS[model] = PlainReader(model.schema, model.transform)
    return PLAIN_READERS[model]


def plain_inputs(model: TableModel, data: Any, takes_unseen: bool, context: Any = None) -> Inputs | None:
    """Encodes rows that need no database, each with the cells of the one row `context`. Returns None for others."""
    parts = (as_rows(rows, model.transform) for rows in ([data] if context is None else [data, context]))
    return plain_reader(model).inputs(*parts, takes_unseen=takes_unseen)


def encoded_chunks(model: TableModel, table: Table) -> Iterator[Inputs]:
    """Encodes a table a chunk at a time. An empty table gives one chunk too, so that a result has its columns."""
    yield from stream_inputs(table, model.schema, model.transform, takes_unseen(model.module))
    if not table.rows:
        yield model.schema.blank_inputs(0)


def columns_for(model: TableModel, inputs: Inputs, coverage: float | None = None) -> pa.Table:
    """Returns what `predict` gives, without the kept columns."""
    intervals = None if coverage is None else Intervals(model.schema, model.residuals, coverage)
    predictions = predictions_for(model, inputs)
    bounds = intervals.around(predictions, inputs) if intervals else None
    columns = prediction_columns(model.schema, predictions, model.thresholds, model.combine, bounds)
    if intervals or model.combine:  # training has checked the other names
        require_distinct(columns.column_names)
    return columns


def predict_chunks(
    model: TableModel, data: Any, keep: Sequence[str], reading: dict[str, Any], coverage: float | None = None
) -> Iterator[pa.Table]:
    """Yields what `predict` gives, a chunk at a time."""
    with predicting(model, data, keep, reading, coverage) as (_, _, chunks):
        yield from chunks


@contextmanager
def predicting(
    model: TableModel, data: Any, keep: Sequence[str], reading: dict[str, Any], coverage: float | None
) -> Iterator[tuple[Table, list[str], Iterator[pa.Table]]]:
    """Yields the opened table, the names of its columns to keep, and the chunks of the result."""
    names = columns_for(model, model.schema.blank_inputs(0), coverage).column_names
    with opened(data, model.transform, reading, every_row=True, keep=maybe_kept(keep)) as table:
        kept = kept_names(table, keep, names)
        chunks = (columns_for(model, inputs, coverage) for inputs in encoded_chunks(model, table))
        yield table, kept, with_kept(chunks, table, kept, model.transform.chunk_rows)
