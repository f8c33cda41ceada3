"""The steps of `TableModel.predict`: from rows to inputs, and from inputs to named columns."""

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


def plain_reader(predictor: TableModel) -> PlainReader:
    if predictor not in PLAIN_READERS:
        PLAIN_READERS[predictor] = PlainReader(predictor.schema, predictor.transform)
    return PLAIN_READERS[predictor]


def plain_inputs(predictor: TableModel, data: Any, takes_unseen: bool, context: Any = None) -> Inputs | None:
    """The inputs of rows that need no database, with the cells of `context`, one row, in each. None for any others."""
    parts = (as_rows(each, predictor.transform) for each in ([data] if context is None else [data, context]))
    return plain_reader(predictor).inputs(*parts, takes_unseen=takes_unseen)


def columns_for(predictor: TableModel, inputs: Inputs, coverage: float | None = None) -> pa.Table:
    """What `predict` gives, without the kept columns."""
    intervals = None if coverage is None else Intervals(predictor.schema, predictor.residuals, coverage)
    predictions = predictions_for(predictor, inputs)
    bounds = intervals.around(predictions, inputs) if intervals else None
    columns = prediction_columns(predictor.schema, predictions, predictor.thresholds, predictor.combine, bounds)
    if intervals or predictor.combine:  # training has checked the other names
        require_distinct(columns.column_names)
    return columns


def predict_chunks(
    predictor: TableModel, data: Any, keep: Sequence[str], reading: dict[str, Any], coverage: float | None = None
) -> Iterator[pa.Table]:
    """What `predict` gives, a chunk at a time."""
    with predicting(predictor, data, keep, reading, coverage) as (_, _, chunks):
        yield from chunks


@contextmanager
def predicting(
    predictor: TableModel, data: Any, keep: Sequence[str], reading: dict[str, Any], coverage: float | None
) -> Iterator[tuple[Table, list[str], Iterator[pa.Table]]]:
    """The opened table, the names of its columns to keep, and the chunks of the result."""
    schema, transform = predictor.schema, predictor.transform
    no_rows = columns_for(predictor, schema.blank_inputs(0), coverage)

    def chunks(table: Table) -> Iterator[pa.Table]:
        for inputs in stream_inputs(table, schema, transform, takes_unseen(predictor.module)):
            yield columns_for(predictor, inputs, coverage)
        if not table.rows:
            yield no_rows

    with opened(data, transform, reading, every_row=True, keep=maybe_kept(keep)) as table:
        kept = kept_names(table, keep, no_rows.column_names)
        yield table, kept, with_kept(chunks(table), table, kept, transform.chunk_rows)
