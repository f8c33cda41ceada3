"""A new table, read with a model's own transform: to predict on, or to score against its labels."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError
from polytask.core.schema import Schema, task_index
from polytask.data.cells import categories
from polytask.data.dataset import Split
from polytask.data.labels import follow_funnels, label_cell, label_values, warn_of_broken_funnels
from polytask.data.pool import labelled_tasks
from polytask.data.reading.table import Table, find_column
from polytask.data.transform import RowEncoder, Transform, read_column


def stream_inputs(
    table: Table, schema: Schema, transform: Transform, keep: Sequence[str] = (), takes_unseen: bool = False
) -> Iterator[tuple[Inputs, pa.RecordBatch]]:
    """The rows in order, a chunk at a time, each with its `keep` columns as the table has them."""
    transform.require_columns(table)
    extra = [table.cell(find_column([table], name, "keep")) for name in keep]
    if transform.task_column:
        extra.append(table.read(transform.task_column, "categorical"))
    cells = {name: read_column(table, name, role) for name, role in transform.columns.items()}
    select = ", ".join([transform.select(cells), *(f"{cell} AS e{index}" for index, cell in enumerate(extra))])
    encoder = RowEncoder(transform)
    for chunk in table.db.chunks(f"SELECT {select} FROM {table.relation}", encoder.chunk_rows):
        group = None
        if transform.task_column:
            group = encoder.groups(chunk.columns[-1], schema.groups, takes_unseen)
        yield encoder(chunk, group), chunk.select([f"e{index}" for index in range(len(keep))])
    encoder.report()


def read_split(
    table: Table, schema: Schema, transform: Transform, tasks: Sequence[str] = (), takes_unseen: bool = False
) -> Split:
    """The whole table with its labels, for the named targets or for all that it has labels for."""
    asked = [transform.labels[task_index(schema.targets, name, "tasks")] for name in tasks]
    present = labelled_tasks(table, tuple(asked) or transform.labels)
    cells = [
        label_cell(table, spec.model_copy(update={"kind": target.kind}))[0] if spec in present else "NULL::DOUBLE"
        for spec, target in zip(transform.labels, schema.targets, strict=True)
    ]
    labels = table.db.arrow(f"SELECT {', '.join(cells)} FROM {table.extended}").columns
    values = np.stack([label_values(*pair) for pair in zip(schema.targets, labels, strict=True)], 1)
    warn_of_broken_funnels(schema.targets, follow_funnels(schema.targets, schema.chains, values))
    if np.isnan(values).all():
        raise PolytaskError(f"{table.title} has no labelled row to score. Use predict for unlabelled rows.")
    users = None
    if transform.gauc_column and transform.gauc_column in table:
        cell = table.read(transform.gauc_column, "categorical")
        users = categories(table.db.arrow(f"SELECT {cell} FROM {table.relation}").column(0))[1]
    inputs = Inputs.concatenate([inputs for inputs, _ in stream_inputs(table, schema, transform, (), takes_unseen)])
    return Split.of(schema, inputs, values, np.arange(table.rows), users)
