"""Turns scikit-learn's X and Y into the columns of one table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from polytask.core.errors import InputError
from polytask.core.text import fold
from polytask.tables.io.frames import library_of


def checked_inputs(X: Any) -> pd.DataFrame | np.ndarray:
    """Returns a pandas frame whose columns keep their types, or a 2-D array. Either may have gaps."""
    X = _as_pandas(X)
    if not isinstance(X, pd.DataFrame):
        return check_array(_keeping_types(X), dtype=None, ensure_all_finite=False, input_name="X")
    if not X.size:
        raise InputError(f"X has the shape {X.shape}, and needs at least one row and one column.")
    return X


def input_frame(X: pd.DataFrame | np.ndarray, names: Iterable[str]) -> pd.DataFrame:
    frame = pd.DataFrame(X).set_axis(list(names), axis=1).reset_index(drop=True).infer_objects()
    for name, column in frame.items():
        _require_real(column, f"Column {name!r} of X")
    return frame


def label_frame(Y: Any, rows: int) -> tuple[pd.DataFrame, bool]:
    """Returns a column per task, and whether Y was 1-D. Columns without names are called y0, y1, ..."""
    Y = _keeping_types(_as_pandas(Y))
    if not isinstance(Y, pd.DataFrame | pd.Series):
        Y = check_array(Y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="Y")
    frame = pd.DataFrame(Y).reset_index(drop=True)
    if len(frame) != rows or not frame.size:
        raise InputError(
            f"Y has the shape {Y.shape}, and needs a label or a row of labels for each of X's {rows:,} rows."
        )
    names = [name if isinstance(name, str) and name.strip() else f"y{at}" for at, name in enumerate(frame.columns)]
    frame = frame.set_axis(names, axis=1)
    for name, column in frame.items():
        _require_real(column.dropna().infer_objects(), f"The label {name!r}")
    return frame, Y.ndim == 1


def unused_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """Names new columns. A name that is taken, in any letter case, gets a trailing underscore.

    A task's predictions are called `<task>.<class>` and the like, so of "a" and "a.b" the second becomes "a_b".
    """
    wanted = [name.strip() for name in wanted]
    prefixes = tuple(f"{name}." for name in wanted)
    used = {"_row", *map(fold, taken)}
    names = []
    for name in wanted:
        free = name.replace(".", "_") if name.startswith(prefixes) else name
        while fold(free) in used:
            free += "_"
        used.add(fold(free))
        names.append(free)
    return names


def counting_columns(inputs: pd.DataFrame) -> list[str]:
    """Finds the columns with another whole number in every row, which `polytask.fit` may drop as row ids."""
    numbers = {name: column.dropna() for name, column in inputs.select_dtypes("number", "timedelta").items()}
    return [
        name for name, column in numbers.items() if len(column) > 2 and (column % 1 == 0).all() and column.is_unique
    ]


def _as_pandas(table: Any) -> Any:
    return table.to_pandas() if library_of(table) in ("polars", "pyarrow") else table


def _keeping_types(values: Any) -> Any:
    """Uses objects where NumPy would turn ["a", nan] into the texts "a" and "nan", or drop an array's mask."""
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), object)
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "U":
        return np.array(values, object)
    return values


def _require_real(column: pd.Series, title: str) -> None:
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported. {title} has complex numbers.")
    if column.dtype.kind == "f" and np.isinf(column).any():
        raise InputError(f"{title} contains infinity. Use NaN for a missing value.")
