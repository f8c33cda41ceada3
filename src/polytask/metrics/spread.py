"""Estimates how a metric would vary if its sampling units were drawn again, by leaving out one at a time.

A metric that knows each row's influence needs one pass over the rows. Any other is computed again for each of up to 30
parts of the units. A row's weight scales its influence: a heavy row is still one draw.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polytask.core.influence import on_mean
from polytask.core.metric import Metric, Scored
from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.units import Units

PARTS = 30


@dataclass(frozen=True)
class Spread:
    units: np.ndarray  # [U] their numbers in the split
    influence: np.ndarray  # [U] its sum of squares is the metric's variance
    draws: float  # how many independent rows, or events, the metric rests on
    freedom: float  # the degrees of freedom of that variance
    bias: float = 0.0  # how far chance alone may have raised the metric
    in_parts: bool = False  # `units` are parts: a unit's part is its number modulo PARTS

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)


class Jackknife:
    """Estimates the spread of metrics on one task's rows, given the unit of each."""

    def __init__(self, rows: Scored, units: Units) -> None:
        self.rows, self.variance_factor = rows, units.variance_factor
        self.units, self.unit_of_row = np.unique(units.of_row, return_inverse=True)

    def of_metric(self, metric: Metric) -> Spread | None:
        """Takes a metric that is defined on the rows. Returns None if it rests on a single unit."""
        if len(self.units) < 2:
            return None
        if not metric.influence:
            return self._by_computing_again(metric)
        spread = self.of_influence(metric.influence(self.rows), metric.rests_on_events)
        return replace(spread, bias=metric.bias(self.rows, self.unit_of_row)) if metric.bias else spread

    def of_influence(self, influence: np.ndarray, rests_on_events: bool = False) -> Spread:
        """Sums each row's influence into the spread over the units."""
        corrections, units = self._by_class if rests_on_events else self._over_all_rows
        by_unit = np.bincount(self.unit_of_row, influence * corrections) * math.sqrt(self.variance_factor)
        return Spread(self.units, by_unit, units * self._draws_per_unit, units - 1)

    def _by_computing_again(self, metric: Metric) -> Spread | None:
        part_of_row = (self.units % PARTS)[self.unit_of_row]
        parts = np.unique(part_of_row)
        if len(parts) < 2:
            return None
        values = np.array([metric.compute(_taken(self.rows, part_of_row != part)) for part in parts], float)
        if not np.isfinite(values).all():
            return None
        influence = (values.mean() - values) * math.sqrt((1 - 1 / len(parts)) * self.variance_factor)
        _, units = self._by_class if metric.rests_on_events else self._over_all_rows
        return Spread(parts, influence, units * self._draws_per_unit, min(units, len(parts)) - 1, in_parts=True)

    @cached_property
    def _over_all_rows(self) -> tuple[np.ndarray, float]:
        return _corrections_and_units(self.unit_of_row, self.rows.weights)

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, float]:
        """Takes each class as a sample of its own. All but the largest limit the precision, as terms of a mean do."""
        corrections, units = np.empty(len(self.unit_of_row)), []
        for label in np.unique(self.rows.labels):
            own = self.rows.labels == label
            corrections[own], own_units = _corrections_and_units(self.unit_of_row[own], self.rows.weights[own])
            units.append(own_units)
        scarce = np.array(sorted(units)[:-1] or [1.0])
        return corrections, min(float(len(scarce) ** 2 / np.sum(1 / scarce)), self._over_all_rows[1])

    @cached_property
    def _draws_per_unit(self) -> float:
        """Says how many independent rows a unit is worth: from 1, if they share a label, to its distinct rows."""
        rows, units = self.rows, self._over_all_rows[1]
        if len(self.units) == len(rows.labels) or not rows.varied:
            return 1.0
        labels = rows.labels.reshape(len(rows.labels), -1).sum(1)
        if not (label_variance := rows.mean((labels - rows.mean(labels)) ** 2)):
            return 1.0
        variance_of_mean = np.square(np.bincount(self.unit_of_row, on_mean(labels, rows.weights))).sum()
        distinct_rows = len(np.unique(self.unit_of_row + 1j * rows.by_column[:, 0]))
        return float(max(1 / max(variance_of_mean / label_variance, 1 / distinct_rows) / units, 1))


def _corrections_and_units(unit_of_row: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Gives each row a factor that restores the influence which its unit hides by pulling a mean towards itself.

    For a mean the result is exactly the jackknife's, and for equal units that is Bessel's correction.
    Also returns how many equal units these are worth.
    """
    _, unit_of_row = np.unique(unit_of_row, return_inverse=True)
    shares = np.bincount(unit_of_row, weights) / weights.sum()
    if len(shares) == 1:
        return np.ones(len(weights)), 1.0
    corrections = math.sqrt(1 - 1 / len(shares)) / (1 - shares).clip(1e-9)
    return corrections[unit_of_row], effective_rows(shares)


def _taken(rows: Scored, kept: np.ndarray) -> Scored:
    arrays = {name: array[kept] for name, array in vars(rows).items() if isinstance(array, np.ndarray)}
    return replace(rows, **arrays)


class MeanOfSpreads:
    """Builds the spread of a mean over tasks. A unit that several tasks use counts once, with all its influence."""

    def __init__(self, unit_count: int) -> None:
        self.influence, self.tasks_of_unit = np.zeros(unit_count), np.zeros(unit_count, np.int32)
        self.draws: list[float] = []
        self.freedoms: list[float] = []
        self.bias, self.in_parts = 0.0, False

    def add(self, spread: Spread, scale: float = 1.0) -> None:
        """Adds a task, whose metric is multiplied by `scale`."""
        self.influence[spread.units] += scale * spread.influence
        self.tasks_of_unit[spread.units] += 1
        self.draws.append(spread.draws)
        self.freedoms.append(spread.freedom)
        self.bias += scale * spread.bias
        self.in_parts |= spread.in_parts

    def result(self) -> Spread:
        tasks, units = len(self.draws), np.flatnonzero(self.tasks_of_unit)
        influence: np.ndarray = self.influence[units] / tasks
        draws = tasks**2 / sum(1 / task_draws for task_draws in self.draws)
        freedom = sum(self.freedoms) if self.tasks_of_unit.max() == 1 else max(self.freedoms)
        if self.in_parts:
            units, part_of_unit = np.unique(units % PARTS, return_inverse=True)
            influence, freedom = np.bincount(part_of_unit, influence), min(freedom, len(units) - 1)
        return Spread(units, influence, draws, freedom, self.bias / tasks, self.in_parts)
