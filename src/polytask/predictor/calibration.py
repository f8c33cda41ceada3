"""Calibrates a model. Classes get Platt scaling (1999) of all tasks at once, with priors that protect the rare ones.

A task's probabilities p become proportional to `pivot * (p / pivot) ** slope * exp(shifts)`. The slope draws them
towards the pivot or spreads them, and the shifts, one for each class, move their mean.
A slope is positive, so the rows of a binary task keep their order.

The log of a slope is a sum: of a part that all tasks share, a part for the target, and with a task column a part for
the task. Shifts have the last two. Every part has a prior around 0, which would leave the predictions as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, pad

from polytask.core.errors import PolytaskError, count, warn
from polytask.core.lbfgs import minimize
from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.scores import Outcome, target_outcomes
from polytask.metrics.units import units_of
from polytask.rows.dataset import Predicted, Split
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.trained.modules.calibrated import Calibration, Scaling

FEWEST_ROWS = 30  # held out, of the target that has most
CLEAR_GAIN = 2.0  # in log-likelihood

# The priors are Student's t with these scales: they hold against weak evidence, and give way to strong.
SHARED_SLOPE = 0.1
OWN_SLOPE = 0.15
OWN_SHIFT = 0.2
DEGREES_OF_FREEDOM = 4
FLOOR = 1e-12  # under a probability, in the pivot


def require_calibratable(schema: Schema, held_out: Split, fix: str) -> None:
    """Checks before training that there are enough held-out rows for `calibrate=true`."""
    if not any(target.has_probabilities or target.has_spread for target in schema.targets):
        warn("calibrate=true changes nothing: it is for probabilities and quantiles, and no task has those.")
        return
    rows = _varied_rows(schema, held_out, lambda target: target.has_probabilities or target.has_spread)
    if not rows:
        raise PolytaskError(f"calibrate=true needs held-out rows of two classes, and no task has them. {fix}")
    name = max(rows, key=rows.__getitem__)
    if rows[name] < FEWEST_ROWS:
        raise PolytaskError(
            f"calibrate=true needs {FEWEST_ROWS} held-out rows, and {name!r} has {count(rows[name], 'row')}. {fix}"
        )


def _varied_rows(schema: Schema, held_out: Split, is_wanted: Callable[[Task], bool]) -> dict[str, int]:
    """Counts the labelled rows of each wanted target that has two different labels."""
    outcomes = [outcome for outcome in target_outcomes(schema) if is_wanted(outcome.target)]
    labels = {outcome.name: held_out.values[_counted_rows(held_out, outcome), outcome.index] for outcome in outcomes}
    return {name: len(own) for name, own in labels.items() if len(np.unique(own)) > 1}


def _counted_rows(split: Split, outcome: Outcome) -> np.ndarray:
    """Marks the labelled rows [N] that have weight. A funnel's step has labels only after the one before it."""
    return ~np.isnan(split.values[:, outcome.index]) & (outcome.weights(split) > 0)


@dataclass(frozen=True)
class _Rows:
    """Holds one target's labelled rows."""

    log_chances: Tensor  # [C, N]
    classes: Tensor
    group: Tensor
    weights: Tensor  # they sum to the effective number of rows, which is what the priors are weighed against

    @classmethod
    def of(cls, schema: Schema, held_out: Predicted, outcome: Outcome) -> "_Rows":
        split, predictions = held_out.split, outcome.outputs(schema, held_out.predictions)
        rows = np.flatnonzero(_counted_rows(split, outcome) & np.isfinite(predictions).all(1))
        weights = outcome.weights(split)[rows]
        log_chances = outcome.target.log_chances(torch.from_numpy(predictions[rows]).T)
        classes = torch.from_numpy(split.values[rows, outcome.index]).long()
        if len(rows):
            misses = (torch.arange(len(log_chances))[:, None] == classes).double() - log_chances.exp()
            worth = effective_rows(weights) / _design_effect(misses.numpy(), weights, units_of(split).of_row[rows])
            weights = weights * worth / weights.sum()
        return cls(log_chances, classes, split.rows.inputs.group[rows], torch.from_numpy(weights))

    def log_loss(self, logits: Tensor) -> Tensor:
        return cross_entropy(logits.T, self.classes, reduction="none") @ self.weights

    def log_pivot(self, groups: int) -> Tensor:
        """Finds the log-probabilities [C, G + 1] around which a slope can turn and keep a task's mean prediction.

        To first order, those are the mean log-odds of its rows, each weighted by its variance p (1 - p).
        """
        chances = self.log_chances.exp().clamp(FLOOR, 1 - FLOOR)
        weights = self.weights * chances * (1 - chances)

        def per_task(values: Tensor) -> Tensor:
            """Sums by task with the target's mean row added, so that a task without rows has the target's pivot."""
            sums = values.new_zeros(len(values), groups + 1).index_add(1, self.group, values)
            return sums + values.sum(1, keepdim=True) / self.weights.sum()

        return logsigmoid(per_task(weights * chances.logit()) / per_task(weights))


def _design_effect(misses: np.ndarray, weights: np.ndarray, units: np.ndarray) -> float:
    """Estimates how many rows are worth an independent one, from how alike a cluster's or period's `misses` are."""
    deviations = weights * (misses - np.average(misses, 1, weights, keepdims=True))
    together = sum(np.square(np.bincount(units, of_class)).sum() for of_class in deviations)
    return max(float(together / (np.square(deviations).sum() or 1)), 1.0)


class _TargetFit(nn.Module):
    """Holds the parameters of one target and of each of its tasks, in units of their priors' scales."""

    def __init__(self, rows: _Rows, schema: Schema, shifts: bool) -> None:
        super().__init__()
        self.shift_scale = OWN_SHIFT * shifts
        self.rows, self.log_pivot = rows, rows.log_pivot(schema.group_count)
        self.has_groups = bool(schema.groups)  # without, the one task is the target, and needs no part of its own
        classes = len(rows.log_chances)
        self.for_target = nn.Parameter(torch.zeros(1 + classes, 1, dtype=torch.float64))  # the slope's, then shifts
        self.for_tasks = nn.Parameter(torch.zeros(1 + classes, schema.group_count, dtype=torch.float64))

    def scaling(self, shared: Tensor, for_average: bool = False) -> Scaling:
        """Builds the scaling. Averaging folds removes about half of a fold's overconfidence, in the log slope."""
        own = self.for_target + self.has_groups * pad(self.for_tasks, (0, 1))
        slope = (SHARED_SLOPE * shared + OWN_SLOPE * own[:1]).exp()
        slope = torch.maximum(slope, slope.sqrt()) if for_average else slope
        return Scaling(slope, (1 - slope) * self.log_pivot + self.shift_scale * own[1:])

    def loss(self, shared: Tensor) -> Tensor:
        return self.rows.log_loss(self.scaling(shared)(self.rows.log_chances, self.rows.group))

    def gain(self, shared: Tensor) -> float:
        return float(self.rows.log_loss(self.rows.log_chances) - self.loss(shared))


def fit_calibration(
    schema: Schema, held_out: Predicted, cautious: bool = False, for_average: bool = False
) -> Calibration:
    """Fits a calibration. A `cautious` one, which the user has not asked for, acts only where the rows show the need.

    Under a time split it also leaves their level alone: the held-out period's is no better a guide than the model's.
    `for_average`, it is for the average of the folds whose predictions these are.
    """
    rows = _varied_rows(schema, held_out.split, lambda target: target.has_probabilities)
    scalings: dict[int, Scaling] = {}
    if rows and (not cautious or max(rows.values()) >= FEWEST_ROWS):  # the other targets lean on the largest
        shifts = not cautious or held_out.split.times is None
        scalings, gain = _fit_scalings(schema, held_out, shifts, for_average)
        scalings = scalings if not cautious or gain > CLEAR_GAIN else {}
    return Calibration(schema, scalings, _fit_spreads(schema, held_out))


def _fit_spreads(schema: Schema, held_out: Predicted) -> dict[int, Tensor]:
    spreads = {}
    for outcome in (outcome for outcome in target_outcomes(schema) if outcome.target.has_spread):
        split, predictions = held_out.split, outcome.outputs(schema, held_out.predictions)
        rows = _counted_rows(split, outcome) & np.isfinite(predictions).all(1)
        if rows.sum() >= FEWEST_ROWS:
            labels, weights = split.values[rows, outcome.index], outcome.weights(split)[rows]
            spreads[outcome.index] = torch.tensor(outcome.target.spread_factors(predictions[rows], labels, weights))
    return spreads


def _fit_scalings(
    schema: Schema, held_out: Predicted, shifts: bool, for_average: bool
) -> tuple[dict[int, Scaling], float]:
    """Finds the most probable slopes and shifts, and how much they raise these rows' log-likelihood.

    A target is left as it is if it has no labels there, or if what it shares with the others makes its own rows worse.
    """
    outcomes = [outcome for outcome in target_outcomes(schema) if outcome.target.has_probabilities]
    labelled = {outcome.index: _Rows.of(schema, held_out, outcome) for outcome in outcomes}
    fits = {at: _TargetFit(rows, schema, shifts) for at, rows in labelled.items() if len(rows.classes)}
    shared = nn.Parameter(torch.zeros((), dtype=torch.float64))
    parts = [shared, *(part for fit in fits.values() for part in fit.parameters())]

    def loss() -> Tensor:
        squares = torch.cat([part.flatten() for part in parts]).square()
        prior = (DEGREES_OF_FREEDOM + 1) / 2 * (squares / DEGREES_OF_FREEDOM).log1p().sum()
        return sum((fit.loss(shared) for fit in fits.values()), prior)

    minimize(loss, parts, tolerance=1e-5)
    with torch.no_grad():
        gains = {at: fit.gain(shared) for at, fit in fits.items()}
        return {at: fits[at].scaling(shared, for_average) for at in fits if gains[at] > 0}, sum(gains.values())
