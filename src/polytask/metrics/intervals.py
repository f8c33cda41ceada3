"""Turns a metric's value and spread into its 95% interval. The metric's bounds decide the interval's shape."""

import math

import numpy as np

from polytask.metrics.spread import Spread

LEVEL = 0.95
UNSEEN_VARIANCE = 0.25  # of one more draw, which could fall on either bound
SKEWED_UNITS = 3  # so many skewed units tell about as much of a variance as one normal unit
MOST_LOG_REACH = 30.0  # keeps an interval finite
NO_SPREAD = 1e-12  # a standard error, against the value, that is only rounding

Interval = list[float]  # low and high


def t_quantile(freedom: float) -> float:
    """Says how many standard errors an interval reaches to either side."""
    from scipy.special import stdtrit  # which would slow the start of `predict`

    return float(stdtrit(max(freedom, 1), (1 + LEVEL) / 2))


def interval(value: float, spread: Spread, bounds: tuple[float, float]) -> Interval | None:
    """Returns an interval around the value and within the bounds, or None if the units show no spread."""
    lowest, highest = bounds
    error = math.sqrt(spread.variance)
    if not math.isfinite(error):
        return None
    if math.isfinite(highest - lowest):
        width = highest - lowest
        shares = _wilson((value - lowest) / width, error / width, spread)
        low, high = (lowest + width * share for share in shares)
    elif error <= NO_SPREAD * abs(value) or not lowest < value < highest:
        return None
    elif math.isfinite(lowest) or math.isfinite(highest):
        low, high = _on_log_scale(value, lowest if math.isfinite(lowest) else highest, error, spread)
    else:
        reach = error * t_quantile(min(spread.freedom, _freedom_of_tails(spread.influence)))
        low, high = value - reach, value + reach
    return [float(min(max(low - spread.bias, lowest), value)), float(max(min(high, highest), value))]


def _wilson(share: float, error: float, spread: Spread) -> tuple[float, float]:
    """Computes Wilson's interval, for as many yes-or-no trials as would give this standard error.

    Near a bound a few draws show almost no variance, whatever the truth. One unseen draw keeps the interval open there.
    """
    share = min(max(share, 0), 1)
    found_squares = (spread.draws * error) ** 2 + UNSEEN_VARIANCE
    yes_or_no_squares = spread.draws * share * (1 - share) + UNSEEN_VARIANCE
    trials = spread.draws * yes_or_no_squares / found_squares
    pull = t_quantile(spread.freedom) ** 2 / trials
    middle = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return middle - reach, middle + reach


def _on_log_scale(value: float, bound: float, error: float, spread: Spread) -> list[float]:
    """Computes the interval on the log of the distance from the one bound, such as an error's from 0.

    Errors are skewed: a sample that lacks the large ones looks both better and more certain than it is. So the far end
    has fewer degrees of freedom.
    """
    distance, tails = value - bound, _freedom_of_tails(spread.influence)
    near_freedom = min(spread.freedom, tails)
    far_freedom = min(max(spread.freedom / SKEWED_UNITS, SKEWED_UNITS), near_freedom)
    near, far = (
        min(t_quantile(freedom) * error / abs(distance), MOST_LOG_REACH) for freedom in (near_freedom, far_freedom)
    )
    return sorted([bound + distance * math.exp(-near), bound + distance * math.exp(far)])


def _freedom_of_tails(influence: np.ndarray) -> float:
    """Computes Satterthwaite's degrees of freedom. They are few if a few units make up most of the variance."""
    squares = np.square(influence / np.abs(influence).max())
    variance_of_sum = len(squares) * squares.var()
    return float(2 * squares.sum() ** 2 / variance_of_sum) if variance_of_sum else math.inf
