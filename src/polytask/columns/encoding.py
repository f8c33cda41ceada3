"""Turns typed columns into a model's input arrays. Training, `predict` and an export's script all run this code.

So it, and each role's `split` and `encoder`, may use only NumPy and the standard library. By its cell type, a column is:

    number   float64 [N], NaN where missing
    flag     float64 [N] of 0 and 1, NaN where missing
    time     datetime64[us] [N] in UTC, NaT where missing
    text     Texts. For a role that takes lists or files, a value may also be a real list or a file's bytes
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

CellType = Literal["number", "flag", "time", "text"]


class Texts(NamedTuple):
    """Holds a column of text as its distinct values, so that each is looked at once.

    Attributes:
        values: The distinct cells. None is a missing one.
        positions: `[N]`, each row's position among them.

    Example:
        ```python
        lengths = np.array([len(text or "") for text in cells.values])[cells.positions]
        ```
    """

    values: list[Any]
    positions: np.ndarray

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Texts":
        """Makes them from a cell for each row."""
        position: dict[Any, int] = {}
        positions = np.array([position.setdefault(cell, len(position)) for cell in cells], np.int64)
        return cls(list(position), positions)

    @property
    def counts(self) -> np.ndarray:
        """Returns how many rows have each value."""
        return np.bincount(self.positions, minlength=len(self.values))


class CellError(ValueError):
    """Says that an encoder cannot use the `at`-th of the distinct `cells`, with the cause and the fix."""

    def __init__(self, cells: Texts, at: int, message: str) -> None:
        super().__init__(message)
        self.row, self.column = int(np.argmax(cells.positions == at)), ""

    def __str__(self) -> str:
        return f"Column {self.column!r}, row {self.row + 1}: {self.args[0]}."


class FeatureEncoder:
    """Turns the cells of one feature into an array `[N, width]`.

    An export copies the source of a subclass, with the functions and constants that it names. So it can use only NumPy
    and the standard library.

    Args:
        feature: The fields of its `Feature`, as a dict.

    Example:
        ```python
        class Centred(FeatureEncoder):
            def __call__(self, cells):
                return cells[:, None] - self.feature["center"]
        ```
    """

    def __init__(self, feature: Mapping[str, Any]) -> None:
        self.feature = feature
        # Counted by the sentence that reports them, which has {rows} or {values}, and {columns}.
        self.problems: Counter[str] = Counter()

    def __call__(self, cells: Any) -> np.ndarray:
        raise NotImplementedError


def whole_column(cells: Any, part: str) -> Any:
    """Serves as the `split` of a role whose column is one feature."""
    return cells


class TableEncoder:
    """Encodes all features. `splits` has each role's `split` by its name, and `encoders` each input's encoder."""

    def __init__(
        self,
        features: Sequence[Mapping[str, Any]],
        splits: Mapping[str, Callable[[Any, str], Any]],
        encoders: Mapping[str, Callable[[Mapping[str, Any]], FeatureEncoder]],
    ) -> None:
        self.splits = splits
        self.encoders = [encoders[feature["input"]](feature) for feature in features]

    def __call__(self, columns: Mapping[str, Any], dtypes: Mapping[str, Any], rows: int = 1) -> dict[str, np.ndarray]:
        """Turns typed columns into an array [N, width] for each input. A column of one cell stands for all `rows`."""
        arrays: dict[str, list[np.ndarray]] = {}
        for encoder in self.encoders:
            feature = encoder.feature
            try:
                encoded = encoder(self.splits[feature["role"]](columns[feature["column"]], feature["part"])).T
            except CellError as error:
                error.column = feature["column"]
                raise
            is_shared = encoded.shape[1] == 1 < rows
            arrays.setdefault(feature["input"], []).append(encoded.repeat(rows, 1) if is_shared else encoded)
        # Joining them as rows and transposing once is several times as fast as writing each into a column.
        return {
            name: np.ascontiguousarray(np.concatenate(parts, dtype=dtypes[name]).T) for name, parts in arrays.items()
        }
