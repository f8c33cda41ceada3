"""Reads tables from MATLAB files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa


def read_matrices(path: Path, *names: str) -> list[np.ndarray]:
    from scipy.io import loadmat, matlab

    try:
        content = loadmat(path)
        return [content[name] for name in names]
    except (matlab.MatReadError, KeyError, TypeError, IndexError) as error:
        raise ValueError(f"it is no MATLAB file with {', '.join(names)} ({error})") from None


def numbered(prefix: str, matrix: np.ndarray, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    if matrix.shape != shape:
        raise ValueError(f"it has a table of {matrix.shape}, not {shape}")
    return {f"{prefix}{at:0{len(str(shape[1]))}}": column.astype(float) for at, column in enumerate(matrix.T, 1)}


def task_table(path: Path, cells: Sequence[str], task: str, label: str, shape: tuple[int, int]) -> pa.Table:
    """Makes a table of two cell arrays, which have each task's inputs and its labels."""
    inputs, labels = (matrices.ravel() for matrices in read_matrices(path, *cells))
    tasks = np.arange(1, len(inputs) + 1).repeat([len(matrix) for matrix in inputs])
    return pa.table(
        {task: tasks, **numbered("x", np.vstack(list(inputs)), shape), label: np.vstack(list(labels)).ravel()}
    )
