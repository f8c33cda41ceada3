"""Numbers that differ only by the rounding of the arithmetic that made them."""

import numpy as np

from polytask.core.outliers import Distribution

LAST_PLACES = 4  # of float32, by which two results of one formula may differ
LARGEST_ERROR = 1e-3  # past which a difference is meant, however large the numbers are
DOUBLE_ERROR = 1e-14  # relative, of a few steps in float64
MOST_VARIANTS = 32  # values that rounding makes of one; measurements on a large offset have more
COMMON = 0.01  # of the rows
LARGEST_RESIDUE = 1e-4
RESIDUE_BITS = 12


def without_rounding(column: Distribution) -> Distribution:
    """The column in which each common value and its rounded variants count as one."""
    column = _without_residues(column)
    values, counts = column.values, column.counts
    error = np.minimum(LAST_PLACES * np.finfo(np.float32).eps * np.abs(values), LARGEST_ERROR)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > error)
    sizes, rows = np.diff(starts, append=len(values)), np.add.reduceat(counts, starts)
    extent = values[starts + sizes - 1] - values[starts]
    has_few_variants = (sizes <= MOST_VARIANTS) & (extent <= error[starts])
    is_one = (has_few_variants | (extent <= DOUBLE_ERROR * np.abs(values[starts]))) & (rows >= COMMON * counts.sum())
    return _merged(np.where(is_one.repeat(sizes), values[starts + sizes // 2].repeat(sizes), values), counts)


def _without_residues(column: Distribution) -> Distribution:
    """What is left of a + b - b - a is zero, or a tiny number with only a few bits. A measurement has all its bits."""
    if 0 not in column.values:
        return column
    bits = np.frexp(column.values)[0] * 2**RESIDUE_BITS
    is_residue = (np.abs(column.values) < LARGEST_RESIDUE) & np.isclose(bits, bits.round(), rtol=1e-7)
    return _merged(np.where(is_residue, 0, column.values), column.counts)


def _merged(values: np.ndarray, counts: np.ndarray) -> Distribution:
    distinct, positions = np.unique(values, return_inverse=True)
    return Distribution(distinct, np.bincount(positions, counts).astype(np.int64))
