"""Finds numbers that lie far from the rest of their column, such as -999, and those that differ only by rounding."""

from dataclasses import dataclass

import numpy as np

GAP = 10  # an outlier is this many times as far from the median as the last value before it
CODE_GAP = 4  # and a placeholder this many times
MOST_CODES = 5  # placeholders on one side, such as 997, 998 and 999
FEW = 0.02  # of the rows; more, with several values, are a second cluster
FENCE = 50  # typical distances from the median, past which the few rows left do not widen the scale

# Numbers that differ only by the rounding of the arithmetic that made them:
LAST_PLACES = 4  # of float32, by which two results of one formula may differ
LARGEST_ERROR = 1e-3  # past which a difference is meant, however large the numbers are
DOUBLE_ERROR = 1e-14  # relative, of a few steps in float64
MOST_VARIANTS = 32  # values that rounding makes of one; measurements on a large offset have more
COMMON = 0.01  # of the rows
LARGEST_RESIDUE = 1e-4
RESIDUE_BITS = 12


@dataclass(frozen=True)
class Distribution:
    """Holds a column's distinct numbers in order, and how many rows have each."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Distribution":
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        return cls(values[order], counts[order])

    def where(self, chosen: np.ndarray) -> "Distribution":
        return Distribution(self.values[chosen], self.counts[chosen])

    def within(self, low: float, high: float) -> "Distribution":
        return self.where((low <= self.values) & (self.values <= high))

    def quantile(self, share: float) -> float:
        at = int(np.searchsorted((self.counts / self.counts.sum()).cumsum(), share))
        return float(self.values[min(at, len(self.values) - 1)])

    @property
    def distances(self) -> "Distribution":
        """Returns the distances from the median, without the zeros, so that a sparse column has a scale too."""
        distances = np.abs(self.values - self.quantile(0.5))
        return Distribution.of(distances[distances > 0], self.counts[distances > 0])


def fence(column: Distribution) -> float:
    """Returns how far from the median the bulk of a column reaches, however heavy its tails."""
    distances = column.distances
    return max(FENCE * distances.quantile(0.5), distances.quantile(1 - FEW))


def outlier_edges(column: Distribution, sign: int) -> list[float]:
    """Returns an edge for each gap with outliers past it, twice as far from the median as those before it reach."""
    outward, reach = _one_side(column, sign)
    rows_beyond = outward.counts[::-1].cumsum()[::-1]
    is_last = np.arange(len(reach)) == len(reach) - 1
    is_gap = (outward.values > GAP * reach) & ((rows_beyond <= max(FEW * column.counts.sum(), 2)) | is_last)
    return list(column.quantile(0.5) + sign * 2 * reach[is_gap])


def placeholder_edges(column: Distribution, sign: int) -> list[float]:
    """Does the same for each gap with only a few values past it, of which one is common, such as 999999 for "never".

    The outermost values count as one row each, since a placeholder may fill most of the rows.
    """
    if len(column.values) < 3:
        return []
    counts = column.counts.copy()
    counts[:MOST_CODES] = counts[-MOST_CODES:] = 1
    evened = Distribution(column.values, counts)
    reach = _one_side(evened, sign)[1][::-1][:MOST_CODES]  # from here on, the outermost value comes first
    median, outermost = evened.quantile(0.5), slice(None, None, -sign)
    distances = np.abs(column.values[outermost][: len(reach)] - median)
    rows = np.maximum.accumulate(column.counts[outermost][: len(reach)])
    is_gap = (distances > CODE_GAP * reach) & (rows >= _rows_of_a_code(column))
    return list(median + sign * 2 * reach[is_gap][::-1])


def _one_side(column: Distribution, sign: int) -> tuple[Distribution, np.ndarray]:
    """Returns the distances from the median below (-1) or above it (1), and how far the values before each reach."""
    median, typical = column.quantile(0.5), column.distances.quantile(0.5)
    side = column.where(sign * (column.values - median) > 0)
    outward = Distribution.of(np.abs(side.values - median), side.counts)
    return outward, np.maximum(np.append(0, outward.values)[:-1], 2 * typical)


def _rows_of_a_code(column: Distribution) -> float:
    return float(max(3, 0.005 * column.counts.sum()))


def range_without_outliers(column: Distribution) -> tuple[float, float]:
    """Returns the range of the ordinary values, which is infinite on a side without outliers."""
    low, high = max(outlier_edges(column, -1), default=-np.inf), min(outlier_edges(column, 1), default=np.inf)
    return float(low), float(high)


def suspect(column: Distribution) -> float | None:
    """Returns the value that is most likely a code for missing, or else the farthest outlier."""
    if len(column.values) < 3:
        return None
    if codes := [end for end in (0, -1) if _is_code(column, end)]:
        return float(column.values[codes[0]])
    low, high = range_without_outliers(column)
    outliers = column.values[(column.values < low) | (column.values > high)]
    return float(outliers[np.abs(outliers - column.quantile(0.5)).argmax()]) if len(outliers) else None


def _is_code(column: Distribution, end: int) -> bool:
    """Tells whether the lowest or highest value is common, and yet stands well apart from a dense range of others."""
    value, rows = column.values[end], column.counts[end]
    rest = column.where(column.values != value)
    if value == 0 or value % 1 or len(rest.values) < 10 or rows < _rows_of_a_code(column):
        return False
    gap = abs(value - rest.values[end])
    step = np.median(np.diff(rest.values))
    is_only_negative = value < 0 <= rest.values[0]
    return bool(gap >= 10 * step and (is_only_negative or gap > rest.quantile(0.9) - rest.quantile(0.1)))


def without_rounding(column: Distribution) -> Distribution:
    """Returns the column in which each common value and its rounded variants count as one."""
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
    """Sets to zero what is left of a + b - b - a: a tiny number with only a few bits, where a measurement has all."""
    if 0 not in column.values:
        return column
    bits = np.frexp(column.values)[0] * 2**RESIDUE_BITS
    is_residue = (np.abs(column.values) < LARGEST_RESIDUE) & np.isclose(bits, bits.round(), rtol=1e-7)
    return _merged(np.where(is_residue, 0, column.values), column.counts)


def _merged(values: np.ndarray, counts: np.ndarray) -> Distribution:
    distinct, positions = np.unique(values, return_inverse=True)
    return Distribution(distinct, np.bincount(positions, counts).astype(np.int64))
