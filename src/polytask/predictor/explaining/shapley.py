"""Estimates Shapley values of the table's columns by sampling permutations (Strumbelj and Kononenko 2014).

A set of columns is worth the mean prediction when they have the row's values, and the others are drawn from the
background. Along each of the `Paths`, a column is credited with the change that its step makes in the prediction.

Shape letters: N rows, P paths, C columns of the table, O explained outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from polytask.core.batch import Inputs
from polytask.core.devices import device_of, on_device
from polytask.nn.exposure import with_exposure
from polytask.predictor.explaining.background import Histogram, histograms_in
from polytask.predictor.explaining.paths import Paths, drawn_rows, pairs_for
from polytask.predictor.explaining.scales import on_additive_scales, output_names
from polytask.predictor.table_model import TableModel

BLOCK_CELLS = 2_000_000  # numbers in memory at a time
BATCH_CELLS = 100_000  # inputs in one call of the module, where that leaves it 256 rows
CONTEXTS = 4  # drawn rows in which a column's own effect is measured


@dataclass(frozen=True)
class Reference:
    """Holds what the rows of one value of the task column are compared with."""

    at_starts: Tensor  # [P, O] the predictions where the paths start
    corrections: Tensor  # [C, O] see `Explainer._corrections`

    @property
    def baseline(self) -> Tensor:
        return self.at_starts.mean(0) - self.corrections.sum(0)


class Explainer:
    """Explains rows from a model's outputs alone.

    `columns` are the model's, in the order that the result is to have. By default, the `pairs` of paths follow from them.
    """

    def __init__(self, model: TableModel, columns: Sequence[str] = (), pairs: int | None = None) -> None:
        self.schema, self.module = model.schema, on_device(model.module, model.device).eval()
        self.columns, self.outputs = list(columns or model.transform.columns), output_names(model.schema)
        self.histograms = histograms_in(self.schema, model.background)
        self.paths = Paths(self.schema, self.columns, self.histograms, pairs or pairs_for(len(self.columns)))
        self._contexts = drawn_rows(self.schema, self.histograms, CONTEXTS)
        self._references: dict[int, Reference] = {}

        width = sum(self.schema.widths.values())
        self._batch_rows = min(max(BATCH_CELLS // max(width, 4 * len(self.schema.tasks)), 256), 4096)
        self._block_rows = max(BLOCK_CELLS // (len(self.paths) * max(width, len(self.columns) * len(self.outputs))), 1)

    def __call__(self, rows: Inputs) -> Tensor:
        """Returns each column's contribution and, last, the baseline, as [N, C + 1, O]."""
        explained = torch.empty(rows.rows, len(self.columns) + 1, len(self.outputs), dtype=torch.float64)
        for group in rows.group.unique().tolist():
            reference = self._reference(group)
            for block in (rows.group == group).nonzero().flatten().split(self._block_rows):
                explained[block, :-1] = self._sampled(rows.take(block), reference.at_starts) + reference.corrections
                explained[block, -1] = reference.baseline
        return explained

    def _sampled(self, rows: Inputs, at_starts: Tensor) -> Tensor:
        """Returns the mean change at each column's step, [N, C, O]."""
        totals = torch.zeros(rows.rows * len(self.columns), len(self.outputs), dtype=torch.float64)
        steps = self.paths.changing_steps(rows).nonzero()  # in order, so a path's steps follow each other
        if len(steps):
            batches = (places.T for places in steps.split(self._batch_rows))
            after = torch.cat([self._predict(self.paths.after(rows.take(row), *place)) for row, *place in batches])
            row, path, step = steps.T
            before = after.roll(1, 0)
            is_first = (row * len(self.paths) + path).diff(prepend=torch.tensor([-1])) != 0
            before[is_first] = at_starts[path[is_first]]
            totals.index_add_(0, row * len(self.columns) + self.paths.order[path, step], after - before)
        return totals.unflatten(0, (rows.rows, -1)) / len(self.paths)

    def _reference(self, group: int) -> Reference:
        if group not in self._references:
            at_starts = self._predict(_in_group(self.paths.starts, group))
            self._references[group] = Reference(at_starts, self._corrections(group))
        return self._references[group]

    def _corrections(self, group: int) -> Tensor:
        """Computes a control variate [C, O] for the paths' starts, which cover a histogram only roughly.

        It is a column's mean effect over the starts, less that over its whole histogram. With it, the result is exact
        wherever the columns' effects add up, as in a linear model, even if no path starts at some rare category.
        """
        corrections = torch.zeros(len(self.columns), len(self.outputs), dtype=torch.float64)
        for histogram in self.histograms:
            starts = self.paths.starts[histogram.input][:, histogram.position]
            values = histogram.values[:, None]  # PyTorch 2.11's isclose cannot broadcast with equal_nan
            starts_in_bin = (values == starts) | (values.isnan() & starts.isnan())
            excess = starts_in_bin.double().mean(1) - histogram.shares
            if excess.any():
                effects = self._predict(_in_group(self._at_each_value(histogram), group))
                effects = effects.unflatten(0, (CONTEXTS, -1)).mean(0)
                column = self.paths.column_at[histogram.input][histogram.position]
                corrections[column] += excess @ (effects - effects[0])
        return corrections

    def _at_each_value(self, histogram: Histogram) -> Inputs:
        """Pairs each context with each of the histogram's values."""
        rows = self._contexts.take(torch.arange(CONTEXTS).repeat_interleave(len(histogram.values)))
        rows[histogram.input][:, histogram.position] = histogram.values.repeat(CONTEXTS)
        return rows

    @torch.no_grad()
    def _predict(self, rows: Inputs) -> Tensor:
        device = device_of(self.module)
        with torch.autocast(device.type, enabled=False):
            outputs = self.module(rows.to(device))
        outputs = self.schema.on_targets_scales(outputs.cpu().double(), rows.group)
        return on_additive_scales(self.schema, with_exposure(self.schema, outputs, rows))


def _in_group(rows: Inputs, group: int) -> Inputs:
    return rows.replace(group=torch.full_like(rows.group, group))
