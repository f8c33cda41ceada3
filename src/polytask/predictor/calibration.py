"""`calibrate=true`: Platt scaling (1999) of all tasks at once, with priors that protect those with few events.

A task's probabilities p become proportional to `pivot * (p / pivot) ** slope * exp(shifts)`. The slope draws them
towards the pivot or spreads them, and the shifts, one for each class, move their mean.
A slope is positive, so the rows of a binary task keep their order.

The log of a slope is a sum: of a part that all tasks share, a part for the target, and with a task column a part for
the task. Shifts have the last two. Every part has a prior around 0, which would leave the predictions as they are.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, pad

from polytask.core.errors import PolytaskError, count, warn
from polytask.core.weighted_metrics import effective_rows
from polytask.data.dataset import Predicted, Split
from polytask.metrics.scores import Outcome, target_outcomes
from polytask.metrics.units import units_of
from polytask.predictor.modules.calibrated import Calibration, Scaling
from polytask.schema import Schema

FEWEST_ROWS = 30  # held out, of the target that has most

# The priors are Student's t with these scales: they hold against weak evidence, and give way to strong.
SHARED_SLOPE = 0.1
OWN_SLOPE = 0.15
OWN_SHIFT = 0.2
DEGREES_OF_FREEDOM = 4
FLOOR = 1e-12  # under a probability, in the pivot


def require_calibratable(schema: Schema, held_out: Split, fix: str) -> None:
    """Before training. One target with enough rows will do, since the others lean on it."""
    outcomes = [each for each in target_outcomes(schema) if each.target.has_probabilities]
    if not outcomes:
        warn("calibrate=true changes nothing: it is for the probabilities of classes, and no task has those.")
        return
    labels = {each.name: held_out.values[_counted_rows(held_out, each), each.index] for each in outcomes}
    varied = {name: len(own) for name, own in labels.items() if len(np.unique(own)) > 1}
    if not varied:
        raise PolytaskError(f"calibrate=true needs held-out rows of two classes, and no task has them. {fix}")
    name = max(varied, key=varied.__getitem__)
    if varied[name] < FEWEST_ROWS:
        raise PolytaskError(
            f"calibrate=true needs {FEWEST_ROWS} held-out rows, and {name!r} has {count(varied[name], 'row')}. {fix}"
        )


def _counted_rows(split: Split, outcome: Outcome) -> np.ndarray:
    """A mask [N]. A funnel's step has labels only where the step before was reached, which is what it predicts."""
    return ~np.isnan(split.values[:, outcome.index]) & (outcome.weights(split) > 0)


@dataclass(frozen=True)
class _Rows:
    """One target's labelled rows."""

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
        """[C, G + 1]: the probabilities around which a slope can turn without changing a task's mean prediction.

        To first order, those are the mean log-odds of its rows, each weighted by its variance p (1 - p).
        """
        chances = self.log_chances.exp().clamp(FLOOR, 1 - FLOOR)
        weights = self.weights * chances * (1 - chances)

        def per_task(values: Tensor) -> Tensor:
            """Each task has the target's mean row as one more, and so a task without rows has the target's pivot."""
            sums = values.new_zeros(len(values), groups + 1).index_add(1, self.group, values)
            return sums + values.sum(1, keepdim=True) / self.weights.sum()

        return logsigmoid(per_task(weights * chances.logit()) / per_task(weights))


def _design_effect(misses: np.ndarray, weights: np.ndarray, units: np.ndarray) -> float:
    """How many rows are worth one independent row, given how alike the `misses` [C, N] of a group or period are."""
    deviations = weights * (misses - np.average(misses, 1, weights, keepdims=True))
    together = sum(np.square(np.bincount(units, each)).sum() for each in deviations)
    return max(float(together / (np.square(deviations).sum() or 1)), 1.0)


class _TargetFit(nn.Module):
    """The parts that belong to one target, and to each of its tasks. They are in units of their priors' scales."""

    def __init__(self, rows: _Rows, schema: Schema) -> None:
        super().__init__()
        self.rows, self.log_pivot = rows, rows.log_pivot(schema.group_count)
        self.has_groups = bool(schema.groups)  # without, the one task is the target, and needs no part of its own
        classes = len(rows.log_chances)
        self.for_target = nn.Parameter(torch.zeros(1 + classes, 1, dtype=torch.float64))  # the slope's, then shifts
        self.for_tasks = nn.Parameter(torch.zeros(1 + classes, schema.group_count, dtype=torch.float64))

    def scaling(self, shared: Tensor) -> Scaling:
        own = self.for_target + self.has_groups * pad(self.for_tasks, (0, 1))
        slope = (SHARED_SLOPE * shared + OWN_SLOPE * own[:1]).exp()
        return Scaling(slope, (1 - slope) * self.log_pivot + OWN_SHIFT * own[1:])

    def loss(self, shared: Tensor) -> Tensor:
        return self.rows.log_loss(self.scaling(shared)(self.rows.log_chances, self.rows.group))

    def helps(self, shared: Tensor) -> bool:
        return bool(self.loss(shared) < self.rows.log_loss(self.rows.log_chances))


def fit_calibration(schema: Schema, held_out: Predicted) -> Calibration:
    """The most probable slopes and shifts, given these rows.

    A target is left as it is if it has no labels there, or if what it shares with the others makes its own rows worse.
    """
    outcomes = [each for each in target_outcomes(schema) if each.target.has_probabilities]
    labelled = {each.index: _Rows.of(schema, held_out, each) for each in outcomes}
    fits = {at: _TargetFit(rows, schema) for at, rows in labelled.items() if len(rows.classes)}
    shared = nn.Parameter(torch.zeros((), dtype=torch.float64))
    parts = [shared, *(part for fit in fits.values() for part in fit.parameters())]
    optimizer = torch.optim.LBFGS(parts, max_iter=100, tolerance_change=1e-5, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        squares = torch.cat([part.flatten() for part in parts]).square()
        prior = (DEGREES_OF_FREEDOM + 1) / 2 * (squares / DEGREES_OF_FREEDOM).log1p().sum()
        total = sum((fit.loss(shared) for fit in fits.values()), prior)
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        return Calibration(schema, {at: fit.scaling(shared) for at, fit in fits.items() if fit.helps(shared)})
