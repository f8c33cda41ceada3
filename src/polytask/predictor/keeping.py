"""Copies the columns that `keep=` names beside the predictions, exactly as the input has them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from polytask.core.errors import PolytaskError, listing
from polytask.tables.io.database import in_chunks
from polytask.tables.io.frames import library_of
from polytask.tables.io.table import Table, find_column


def maybe_kept(keep: Sequence[str]) -> list[str]:
    """Lists the names that `kept_names` may give, before the table is loaded."""
    return [*keep, *(name for word in keep for name in word.split(","))]


def kept_names(table: Table, keep: Sequence[str], predicted: Sequence[str]) -> list[str]:
    """Checks the names of the kept columns. The command line's a,b names two, unless one is called that."""
    names = [name for word in keep for name in ([word] if word in table else word.split(","))]
    for name in names:
        find_column([table], name, "keep")
    if len({*names, *predicted}) < len(names) + len(predicted):
        raise PolytaskError(
            f"A kept column ({listing(names)}) has the name of a prediction or of another. Keep other columns."
        )
    return names


def with_kept(chunks: Iterator[pa.Table], table: Table, names: Sequence[str], chunk_rows: int) -> Iterator[pa.Table]:
    """Puts the kept columns in front of `chunks`, all but the last of which have `chunk_rows` rows."""
    readers = [table.original(name) for name in names]
    columns = [in_chunks(reader, chunk_rows) for reader in readers]
    for chunk in chunks:
        if len(chunk):
            kept = [next(column).column(0) for column in columns]
        else:
            kept = [pa.nulls(0, reader.schema.types[0]) for reader in readers]
        yield pa.table([*kept, *chunk.columns], names=[*names, *chunk.column_names])


def as_frame(result: pa.Table, data: Any, positions: Sequence[int], keep: Sequence[Any]) -> Any:
    """Converts the result to the input's library. Its first columns are the kept ones, at `positions` in the input.

    A frame's are taken from the frame itself, since Arrow lacks some of its types.
    """
    library = library_of(data)
    names = result.column_names[: len(positions)]
    if library == "pyarrow":
        return result
    is_frame = library in ("pandas", "polars") and data.shape != (0, 0)
    if is_frame:  # the field of an object lies past the frame's columns
        own = {at: name for at, name in zip(positions, names, strict=True) if at < data.shape[1]}
        positions, names = list(own), list(own.values())
    predicted = result.drop_columns(names) if is_frame else result
    if library == "polars":
        import polars

        kept = [data.to_series(at).alias(name) for at, name in zip(positions, names, strict=True) if is_frame]
        return polars.DataFrame([*kept, *polars.DataFrame(predicted)])

    import pandas as pd

    frame = predicted.to_pandas()
    for name, column in zip(predicted.column_names, predicted.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:  # as floats, large ids would lose digits
            frame[name] = column.to_pandas(types_mapper=pd.ArrowDtype).convert_dtypes(dtype_backend="numpy_nullable")
    if not is_frame:
        return frame
    if names:
        labels = {str(label): label for label in keep}
        titles = pd.Index([labels.get(name, name) for name in names], tupleize_cols=False)
        kept = data.iloc[:, list(positions)].set_axis(titles, axis=1)
        frame = pd.concat([kept.reset_index(drop=True), frame], axis=1)
    frame.index = data.index
    return frame
