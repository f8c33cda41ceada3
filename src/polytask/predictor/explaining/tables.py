"""Gives contributions to the user: as a frame for each output in Python, and as one long table in a file."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from polytask.core.errors import warn
from polytask.predictor.explaining.shapley import Explainer
from polytask.predictor.keeping import as_frame, kept_names, maybe_kept, with_kept
from polytask.predictor.predicting import encoded_chunks
from polytask.predictor.table_model import TableModel
from polytask.tables.io.table import Table
from polytask.tables.scoring import opened

BASELINE, ROW, OUTPUT = "_baseline", "_row", "_output"
CHUNK_CELLS = 1_000_000  # contributions that are written at a time
NO_BACKGROUND = (
    "This model was saved without a summary of its training rows, so each row is compared with one of medians and "
    "unknown categories. To compare with the training rows, train it again with polytask train or polytask.fit."
)


def explain(model: TableModel, data: Any, reading: dict[str, Any]) -> dict[str, Any]:
    """Carries out `Predictor.explain`."""
    with opened(data, model.transform, reading, every_row=True) as table:
        explainer = _explainer_for(model, table)
        chunks = [explainer(inputs).numpy() for inputs in encoded_chunks(model, table)]
    names = [*_unlike(explainer.columns, [BASELINE], ".contribution"), BASELINE]
    frames = {}
    for index, output in enumerate(explainer.outputs):
        columns = np.concatenate([chunk[:, :, index].T for chunk in chunks], 1)
        frames[output] = as_frame(pa.table(list(columns), names=names), data, [], [])
    return frames


def explain_chunks(model: TableModel, data: Any, keep: Sequence[str], reading: dict[str, Any]) -> Iterator[pa.Table]:
    """Yields chunks with a row for each row and output: the kept columns, `_row`, `_output`, and the contributions."""
    with opened(data, model.transform, reading, every_row=True, keep=maybe_kept(keep)) as table:
        kept, explainer = kept_names(table, keep, []), _explainer_for(model, table)
        columns = [*_unlike(explainer.columns, [ROW, OUTPUT, BASELINE], ".contribution"), BASELINE]
        names = [*_unlike(kept, [ROW, OUTPUT, *columns], ".value"), ROW, OUTPUT, *columns]

        chunk_rows = model.transform.chunk_rows
        rows_at_a_time = max(CHUNK_CELLS // (len(columns) * len(explainer.outputs)), 1)
        identities = with_kept(_row_numbers(table.rows, chunk_rows), table, kept, chunk_rows)
        for inputs, identity in zip(encoded_chunks(model, table), identities, strict=True):
            for start in range(0, max(inputs.rows, 1), rows_at_a_time):
                rows = slice(start, start + rows_at_a_time)
                yield _long_table(identity[rows], explainer.outputs, explainer(inputs.take(rows)), names)


def _explainer_for(model: TableModel, table: Table) -> Explainer:
    """Makes an explainer whose columns are in the table's order."""
    model.transform.require_columns(table)
    if not model.background:  # it comes from a user's own Trainer, which keeps no training rows
        warn(NO_BACKGROUND)
    columns = sorted(model.transform.columns, key=lambda name: table.position(name) if name in table else math.inf)
    return Explainer(model, columns)


def _row_numbers(rows: int, chunk_rows: int) -> Iterator[pa.Table]:
    for start in range(0, max(rows, 1), chunk_rows):
        yield pa.table({ROW: np.arange(start, min(start + chunk_rows, rows))})


def _long_table(identity: pa.Table, outputs: Sequence[str], explained: Tensor, names: Sequence[str]) -> pa.Table:
    """Lays out `explained` [N, columns, outputs] beside `identity`, which has each row's kept columns and number."""
    row, output = np.divmod(np.arange(len(identity) * len(outputs)), len(outputs))
    contributions = explained.transpose(0, 1).flatten(1).numpy()
    return pa.table([*identity.take(row).columns, pa.array(outputs).take(output), *contributions], names=names)


def _unlike(names: Sequence[str], taken: Collection[str], suffix: str) -> list[str]:
    """Adds a suffix to the names that are taken."""
    used = {*names, *taken}
    distinct = []
    for name in names:
        if name in taken:
            while name in used:
                name += suffix
            used.add(name)
        distinct.append(name)
    return distinct
