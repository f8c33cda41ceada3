"""Builds what a row is compared with: a histogram of each encoded column over the training rows.

The histograms are separate, so a stored model does not show which values went together in a row.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from polytask.columns.base import input_owners
from polytask.core.batch import Inputs
from polytask.schema import Schema

MOST_ROWS = 200_000  # of more training rows, an evenly spaced sample is counted
BINS = 32
ROWS_PER_BIN = 5  # a small table gets fewer bins
EXACT_SLOTS = 1000  # a vocabulary's commonest categories, which are counted one by one


@dataclass(frozen=True)
class Histogram:
    """Counts the values of one column of an input tensor."""

    input: str
    position: int
    values: Tensor
    counts: Tensor

    @property
    def shares(self) -> Tensor:
        return self.counts.double() / self.counts.sum()

    def bins_at(self, quantiles: Tensor) -> Tensor:
        return torch.searchsorted(self.shares.cumsum(0)[:-1].contiguous(), quantiles.contiguous(), right=True)


def background_of(schema: Schema, training: Inputs) -> dict[str, Tensor]:
    """Builds `Predictor.background`. An input's histograms lie end to end, and `sizes` has the bins of each."""
    sample = training.take(slice(None, None, -(-training.rows // MOST_ROWS)))
    background = {}
    for name in schema.inputs:
        owner, histogram = input_owners()[name], _of_numbers if sample[name].is_floating_point() else _of_slots
        if owner.is_one_value:
            histogram = partial(_of_one_value, owner.blank)
        values, counts = zip(*map(histogram, sample[name].cpu().numpy().T), strict=True)
        background[f"{name}.values"] = torch.from_numpy(np.concatenate(values)).to(sample[name].dtype)
        background[f"{name}.counts"] = torch.from_numpy(np.concatenate(counts)).int()
        background[f"{name}.sizes"] = torch.tensor(list(map(len, values)), dtype=torch.int32)
    return background


def histograms_in(schema: Schema, background: dict[str, Tensor]) -> list[Histogram]:
    """Unpacks the histograms. Without a background, each has only its role's blank: the median, unknown or empty."""
    histograms = []
    for name, owner in input_owners().items():
        if name not in schema.inputs:
            continue
        if background:
            sizes = background[f"{name}.sizes"].tolist()
            values, counts = (background[f"{name}.{part}"].split(sizes) for part in ("values", "counts"))
        else:
            values = torch.full((schema.widths[name], 1), owner.blank, dtype=owner.dtype).unbind()
            counts = torch.ones(schema.widths[name], 1).unbind()
        histograms += [Histogram(name, at, *pair) for at, pair in enumerate(zip(values, counts, strict=True))]
    return histograms


def _of_one_value(blank: float, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives a part of a vector its mean, and leaves a text empty. Parts that were drawn apart would not go together."""
    known = column[~np.isnan(column)] if column.dtype.kind == "f" else column[:0]
    return np.array([known.mean() if len(known) else blank]), np.array([len(column)])


def _of_numbers(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bins numbers. A bin stands for its mean, which keeps the column's mean exact. Gaps have a bin of their own."""
    missing = np.isnan(column)
    values, counts = np.unique(column[~missing], return_counts=True)
    starts = _bin_starts(counts)
    rows = np.add.reduceat(counts, starts)
    means = np.add.reduceat(values.astype(float) * counts, starts) / rows
    return (np.append(means, np.nan), np.append(rows, missing.sum())) if missing.any() else (means, rows)


def _of_slots(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts categories. The rare end of a long vocabulary is binned, and each bin's first slot stands for it."""
    slots, counts = np.unique(column, return_counts=True)
    exact = int((slots <= EXACT_SLOTS).sum())
    starts = np.concatenate([np.arange(exact), exact + _bin_starts(counts[exact:])])
    return slots[starts], np.add.reduceat(counts, starts)


def _bin_starts(counts: np.ndarray) -> np.ndarray:
    """Cuts sorted distinct values into bins of about equally many rows. A very common value gets a bin to itself."""
    rows = int(counts.sum())
    bins = min(max(rows // ROWS_PER_BIN, 1), BINS)
    middle_ranks = counts.cumsum() - counts / 2
    return np.unique((middle_ranks * bins // max(rows, 1)), return_index=True)[1]
