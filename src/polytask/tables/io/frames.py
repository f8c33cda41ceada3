"""Turns pandas, Polars and Arrow frames, and Python's dicts and lists, into an Arrow table."""

from typing import Any

import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line
from polytask.pretrained.pictures import IMAGE_STARTS

SIMPLE = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)


def library_of(frame: Any) -> str:
    """Returns the package that defines a frame's type, or the type that it derives from."""
    packages = [ancestor.__module__.partition(".")[0] for ancestor in type(frame).__mro__]
    return next((name for name in packages if name in ("pandas", "polars", "pyarrow")), packages[0])


def as_arrow(frame: Any, keeps_types: bool = True) -> pa.Table:
    import pandas as pd

    if isinstance(frame, list | dict):
        frame = as_pandas(frame)
    if isinstance(frame, pd.DataFrame):
        convert = _from_pandas if keeps_types else _inferred
        table = pa.table([convert(column) for _, column in frame.items()], names=list(map(str, frame.columns)))
    elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        table = pa.table(_without_own_types(frame) if library_of(frame) == "polars" else frame)
    elif hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "dtype"):
        table = pa.table(frame)
    else:
        raise PolytaskError(f"Cannot read a {type(frame).__name__}. Pass a path, or a pandas, Polars or Arrow frame.")
    if not table.num_columns:
        raise PolytaskError("The frame has no columns. Pass the table itself.")
    return table


def as_pandas(rows: list[Any] | dict[Any, Any]) -> Any:
    """Makes a frame of Python's objects, since pandas would turn whole numbers with a gap into floats."""
    import pandas as pd

    try:
        if isinstance(rows, list):
            return pd.DataFrame(rows, dtype=object)
        lists = {name: pd.array(cells, object) for name, cells in rows.items() if _is_flat_list(cells)}
        return pd.DataFrame(rows | lists)
    except ValueError as error:
        raise PolytaskError(
            f"Cannot make a table of this {type(rows).__name__}: {first_line(error)}. "
            "Give a list of rows, each a dict, or a dict of equally long columns."
        ) from None


def _is_flat_list(values: Any) -> bool:
    return isinstance(values, list) and all(cell is None or isinstance(cell, int) for cell in values)


def _from_pandas(column: Any) -> pa.Array:
    """Converts a column. A type that is no number, time, text or list becomes the text that pandas would write."""
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        values = pd.Series(column.cat.categories)
        levels = _from_pandas(values)
        if not any(test(levels.type) for test in (*SIMPLE, pa.types.is_timestamp)):
            levels = as_text(values)
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels, ordered=column.cat.ordered)
    cells = _inferred(column)
    if pa.types.is_binary(cells.type) and any(
        isinstance(cell, bytes) and cell.startswith(IMAGE_STARTS) for cell in column
    ):
        return cells
    if column.dtype == object and any(test(cells.type) for test in (pa.types.is_struct, pa.types.is_binary)):
        return as_text(column)
    return cells


def _inferred(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # such as numbers and text in one column
        return as_text(column)


def as_text(column: Any) -> pa.Array:
    cells = zip(column, column.isna(), strict=True)
    return pa.array([None if missing else str(cell) for cell, missing in cells], pa.string())


def _without_own_types(frame: Any) -> Any:
    """Polars has two that Arrow lacks: Python objects, and integers of 128 bits. Both become text."""
    import polars as pl

    own = [column for column in frame.get_columns() if str(column.dtype) in ("Object", "Int128", "UInt128")]
    return frame.with_columns(
        pl.Series(column.name, [None if cell is None else str(cell) for cell in column], pl.String) for column in own
    )


def takeable(cells: pa.Array) -> pa.Array:
    """Decodes a dictionary, and casts string views, in which Polars holds text and of which Arrow takes no rows."""
    if pa.types.is_dictionary(cells.type):
        return takeable(cells.dictionary).take(cells.indices)
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells
