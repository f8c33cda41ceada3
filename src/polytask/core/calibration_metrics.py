"""These metrics say whether predictions come true as often, or by as much, as they claim."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from polytask.core import influence
from polytask.core import weighted_metrics as weighted
from polytask.core.metric import Metric, Scored

EPSILON = 1e-15  # keeps a probability's logit finite
CONSTANT = 1e-9  # a range of predictions, against their size, that is only rounding
NEWTON_STEPS = 100
TOLERANCE = 1e-9  # of the last step

Pairs = Callable[[Scored], tuple[np.ndarray, np.ndarray]]  # each row's prediction, and what happened


class Slope(NamedTuple):
    value: float
    influence: np.ndarray  # [N]


def least_squares_slope(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Slope | None:
    """Regresses y on x, with an intercept. Returns None if x is constant."""
    if _is_constant(x):
        return None
    x, y = (values - np.average(values, weights=weights) for values in (x, y))
    return Slope((weights @ (x * y)) / (weights @ (x * x)), influence.on_ratio(x * y, x * x, weights))


def logistic_slope(chances: np.ndarray, came_true: np.ndarray, weights: np.ndarray) -> Slope | None:
    """Regresses what happened on the logit of its chance, with an intercept and no penalty (Cox 1958).

    None where it is infinite, because some threshold parts the two outcomes.
    """
    logits, came_true = _logit(chances.astype(float).clip(EPSILON, 1 - EPSILON)), came_true.astype(bool)
    yes, no = logits[came_true], logits[~came_true]
    if not (len(yes) and len(no)) or yes.min() >= no.max() or no.min() >= yes.max() or _is_constant(logits):
        return None
    scale, shares = logits.std(), weights / weights.sum()
    design = np.stack([np.ones(len(logits)), (logits - logits.mean()) / scale])

    def loss(fitted: np.ndarray) -> float:
        return float(shares @ np.logaddexp(0, np.where(came_true, -fitted, fitted)))

    coefficients = np.array([_logit(shares @ came_true), 0.0])
    current = loss(coefficients @ design)
    for _ in range(NEWTON_STEPS):
        fitted = np.exp(-np.logaddexp(0, -coefficients @ design))
        curvature = (design * (shares * fitted * (1 - fitted))) @ design.T
        pulls = np.linalg.pinv(curvature) @ (design * (shares * (came_true - fitted)))  # [2, N]
        step = pulls.sum(1)
        if not np.abs(step).max() > TOLERANCE * (1 + np.abs(coefficients).max()):
            return Slope(coefficients[1] / scale, pulls[1] / scale)
        while (reached := loss((coefficients + step) @ design)) > current + EPSILON:  # a full step can overshoot
            step /= 2
        coefficients, current = coefficients + step, reached
    return None


def _logit(chances: Any) -> Any:
    return np.log(chances) - np.log1p(-chances)


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= CONSTANT * np.abs(values).max())


def calibration_slope(fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Slope | None], pairs: Pairs) -> Metric:
    """Makes a metric that is below 1 if the predictions are too extreme, and above 1 if they are too timid."""

    def part(name: str) -> Callable[[Scored], Any]:
        return lambda rows: getattr(fit(*pairs(rows), rows.weights), name, None)

    return Metric(part("value"), ideal=1, influence=part("influence"))


def calibration_error(pairs: Pairs, unweighted: Callable[[Scored], Any]) -> Metric:
    return Metric(
        lambda rows: weighted.calibration_error(*pairs(rows), rows.weights),
        lower_is_better=True,
        unweighted=unweighted,
        bounds=(0, 1),
        influence=lambda rows: influence.on_calibration_error(*pairs(rows), rows.weights),
        bias=lambda rows, units: _error_by_chance(*pairs(rows), rows.weights, units),
    )


def _error_by_chance(chances: np.ndarray, came_true: np.ndarray, weights: np.ndarray, units: np.ndarray) -> float:
    """Estimates the error that a calibrated model would show on this many rows: the bins' mean absolute noise."""
    cells, cell_of_row = np.unique(
        units * weighted.CALIBRATION_BINS + weighted.calibration_bins(chances), return_inverse=True
    )
    gaps = np.bincount(cell_of_row, weights * (chances - came_true)) / weights.sum()
    deviations = np.sqrt(np.bincount(cells % weighted.CALIBRATION_BINS, gaps**2))
    return float(np.sqrt(2 / np.pi) * deviations.sum())
