"""Draws the sample from which Shapley values are estimated. It is the same for every row, and in every call.

A *path* starts at a row that is drawn from the background, and takes on the explained row's columns one at a time, in a
random order. Each path has a twin with the same start and the reverse order, which makes the two exact for any model in
which columns interact only in pairs (Mitchell and others 2022).

Shape letters: N rows, P paths, C columns of the table.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from polytask.core.batch import Inputs
from polytask.core.seeds import generator
from polytask.predictor.explaining.background import Histogram
from polytask.schema import Schema

STEPS_PER_ROW = 3072  # P * C, which is the most predictions that a row takes, unless P would leave these bounds
FEWEST_PAIRS, MOST_PAIRS = 16, 128


def pairs_for(columns: int) -> int:
    return min(max(STEPS_PER_ROW // (2 * columns), FEWEST_PAIRS), MOST_PAIRS)


class Paths:
    """Holds the first row of each path in `starts`, and the column of each step in `order` [P, C]."""

    def __init__(self, schema: Schema, columns: Sequence[str], histograms: Sequence[Histogram], pairs: int) -> None:
        self.starts = drawn_rows(schema, histograms, pairs).take(torch.arange(pairs).repeat(2))
        order = torch.stack([_even_quantiles(pairs, "order", column) for column in columns], 1).argsort(1)
        self.order = torch.cat([order, order.flip(1)])

        index_of = {column: index for index, column in enumerate(columns)}
        self.column_at = {  # for each position in an input, the table's column
            name: torch.tensor([index_of[column] for column in schema.columns_of(name)]) for name in schema.inputs
        }
        step_of_column = self.order.argsort(1).int()
        self._step_at = {name: step_of_column[:, column] for name, column in self.column_at.items()}

    def __len__(self) -> int:
        return len(self.order)

    def changing_steps(self, rows: Inputs) -> Tensor:
        """Marks the steps [N, P, C] that change anything. At the others, a path has the row's value already."""
        differences = torch.zeros(rows.rows, *self.order.shape, dtype=torch.int32)
        for name, column in self.column_at.items():
            own, start = rows[name][:, None], self.starts[name]
            differs = (own != start) & ~(own.isnan() & start.isnan())
            differences.index_add_(2, column, differs.int())
        return differences.gather(2, self.order.expand_as(differences)) > 0

    def after(self, rows: Inputs, path: Tensor, step: Tensor) -> Inputs:
        """Returns the inputs that each row's `path` has reached after its `step`."""
        starts, mixed = self.starts.take(path), {}
        for name, step_at in self._step_at.items():
            is_taken_on = step_at.index_select(0, path) <= step.int()[:, None]
            mixed[name] = torch.where(is_taken_on, rows[name], starts[name])
        return rows.replace(**mixed)


def drawn_rows(schema: Schema, histograms: Sequence[Histogram], count: int) -> Inputs:
    """Draws a Latin hypercube, in which each column covers its histogram evenly, in an order of its own.

    The order follows from the feature's name, so the members of a model, which may each have it, see like values.
    """
    names = {
        name: [(feature.title, position) for feature in features for position in range(feature.width)]
        for name, features in schema.inputs.items()
    }
    rows = schema.blank_inputs(count)
    for histogram in histograms:
        quantiles = _even_quantiles(count, "start", *names[histogram.input][histogram.position])
        rows[histogram.input][:, histogram.position] = histogram.values[histogram.bins_at(quantiles)]
    return rows


def _even_quantiles(count: int, *names: int | str) -> Tensor:
    """Draws a number in each of `count` equal parts of 0 to 1, and shuffles them."""
    random = generator("explain", *names)
    return (torch.randperm(count, generator=random) + torch.rand(count, generator=random, dtype=torch.float64)) / count
