"""Finds the sampling units, which count as independent draws. A unit is a row, a cluster of rows or a block of time."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from polytask.rows.dataset import Split

BLOCKS = 10  # more would be shorter, and so less independent of their neighbours
TIMES_IN_BLOCK = 3
FEWEST_BLOCKS = 5  # unless there are fewer times
# Two folds each train on the other, so a chance likeness between their rows counts in both. Where a model learns little
# else, that doubles the variance of a cross-validated metric. Forward folds in time do not train on each other.
OUT_OF_FOLD_VARIANCE = 2.0

UnitName = Literal["rows", "groups", "blocks"]


@dataclass(frozen=True)
class Units:
    name: UnitName
    of_row: np.ndarray  # [N] each row's unit, as a number from 0
    variance_factor: float = 1.0  # for units that are less independent than their number says

    def take(self, rows: np.ndarray) -> "Units":
        """Takes some rows. Units keep their numbers, so that tasks can be matched by them."""
        return replace(self, of_row=self.of_row[rows])


def units_of(split: Split, out_of_fold: bool = False) -> Units:
    """Picks blocks of time under a time split, or else the split's clusters, or else the users, or else the rows."""
    if split.times is not None and not np.isnan(split.times).all():
        return time_blocks(split.times)
    factor = OUT_OF_FOLD_VARIANCE if out_of_fold else 1.0
    for clusters in (split.clusters, split.users):
        if clusters is not None and (clusters >= 0).any():
            return replace(numbered_clusters(clusters), variance_factor=factor)
    return Units("rows", np.arange(len(split)), factor)


def numbered_clusters(clusters: np.ndarray) -> Units:
    """Numbers the clusters from 0. A row whose cluster is -1 is a cluster of its own."""
    alone = clusters.max() + 1 + np.arange(len(clusters))
    return Units("groups", np.unique(np.where(clusters < 0, alone, clusters), return_inverse=True)[1])


def time_blocks(times: np.ndarray) -> Units:
    """Cuts time into blocks of about equally many rows. Rows of one time stay together, as do those with no time."""
    known = ~np.isnan(times)
    _, time_of_row, sizes = np.unique(times[known], return_inverse=True, return_counts=True)
    blocks = min(max(len(sizes) // TIMES_IN_BLOCK, FEWEST_BLOCKS), BLOCKS)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    of_row = np.full(len(times), blocks)
    of_row[known] = (middles * blocks).astype(int)[time_of_row]
    return Units("blocks", of_row)
