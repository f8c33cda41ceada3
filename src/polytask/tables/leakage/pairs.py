"""Measures how alike two rows are when they share a column's value, and when their values are neighbours."""

from typing import NamedTuple

import numpy as np

SIGNIFICANT = 4.0  # standard errors; unrelated rows pass this about 3 times in 100,000


class Pairs(NamedTuple):
    first: np.ndarray  # [P] rows
    second: np.ndarray  # [P]

    def at_most(self, size: int) -> "Pairs":
        stride = max(-(-len(self.first) // size), 1)
        return Pairs(self.first[::stride], self.second[::stride])


def pair_up(values: np.ndarray) -> tuple[Pairs, Pairs]:
    """Pairs of rows with the same value, and pairs in which the second row has the next higher value.

    `values` [N] are numbers, NaN where missing. Partners are drawn at random, so the order of the rows has no say.
    """
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    rows = shuffled[np.argsort(values[shuffled], kind="stable")]
    _, starts, rank, sizes = np.unique(values[rows], return_index=True, return_inverse=True, return_counts=True)
    repeats = np.flatnonzero(rank[1:] == rank[:-1])
    below_highest = np.flatnonzero(rank < len(sizes) - 1)
    next_rank = rank[below_highest] + 1
    partners = starts[next_rank] + below_highest % sizes[next_rank]
    return Pairs(rows[repeats], rows[repeats + 1]), Pairs(rows[below_highest], rows[partners])


def value_sizes(values: np.ndarray) -> np.ndarray:
    """Returns how many rows each value has."""
    return np.unique(values[~np.isnan(values)], return_counts=True)[1]


class Likeness(NamedTuple):
    correlation: np.ndarray  # [C]
    is_significant: np.ndarray  # [C]


def likeness(columns: np.ndarray, pairs: Pairs) -> Likeness:
    """Returns Fisher's intraclass correlation of each of `columns` [N, C] over the pairs: 2 sum(ab) / sum(a^2 + b^2).

    Here a and b are a pair's cells less the mean of all paired cells, and a pair with a NaN does not count. The standard
    error of sum(ab) is taken as sqrt(sum((ab)^2)), so that a few pairs that share a rare class are not significant.
    """
    cells = np.stack([columns[pairs.first], columns[pairs.second]])
    is_complete = ~np.isnan(cells).any(0)
    cells = np.where(is_complete, cells, 0)
    mean = cells.sum((0, 1)) / (2 * is_complete.sum(0)).clip(1)
    centred = (cells - mean) * is_complete
    products = centred[0] * centred[1]
    squares = np.square(centred).sum((0, 1))
    varies = squares > 1e-9  # a constant column leaves only rounding errors
    correlation = np.divide(2 * products.sum(0), squares, out=np.zeros(len(squares)), where=varies)
    standard_error = np.sqrt(np.square(products).sum(0))
    return Likeness(correlation, varies & (products.sum(0) > SIGNIFICANT * standard_error))
