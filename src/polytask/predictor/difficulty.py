"""Estimates how large a model's error will be on a row. Shape letters: N rows, F columns, K knots, G groups.

log(difficulty) is a sum of broken lines, each over one column, and an effect for the row's task. Lines are added one
at a time while the errors show them clearly. Where they show none, every row is equally difficult.
"""

from dataclasses import dataclass

import numpy as np

MOST_COLUMNS = 2000
MOST_LINES = 12
REFINEMENTS = 3  # Newton steps after the last line is added
NARROWEST = 0.01  # gap between knots, so that a rounding error in a column cannot move a row's difficulty
FLOOR = 0.5  # is added to each error before its log is taken, in median errors: a lucky hit says little

KNOT_SCORES = np.linspace(-2.4, 2.4, 9)  # a column has its knots at the quantiles of these z-scores
SHAPES = np.array(  # what a line gains from each knot to the next
    [
        [1, 1, 1, 1, 1, 1, 1, 1],  # straight
        [-1, -1, -1, -1, 1, 1, 1, 1],  # a V
        [0, 0, 0, 0, 0, 1, 1, 1],  # the high end alone
        [1, 1, 1, 0, 0, 0, 0, 0],  # the low end alone
        [0, 0, 0, 1, 1, 0, 0, 0],  # a step
    ],
    np.float32,
)


@dataclass(frozen=True)
class Difficulty:
    columns: np.ndarray  # [lines]
    knots: np.ndarray  # [lines, K]
    gains: np.ndarray  # [lines, K - 1]
    by_group: np.ndarray  # [G + 1]; the last is for a task that training lacked

    def __call__(self, x: np.ndarray, group: np.ndarray) -> np.ndarray:
        """Maps `x` [N, F] to a positive number for each row."""
        lines = _ramps(x[:, self.columns], self.knots) * self.gains
        return np.asarray(np.exp(lines.sum((1, 2)) + self.by_group[group]))


@dataclass(frozen=True)
class Errors:
    """Holds a model's absolute errors on N rows."""

    sizes: np.ndarray
    weights: np.ndarray
    group: np.ndarray
    groups: int


def fit_difficulty(x: np.ndarray, errors: Errors, fold: np.ndarray) -> tuple[Difficulty, np.ndarray]:
    """Returns the mean of a model per fold, and each row's difficulty from the model that did not see its `fold`.

    So an error divided by its difficulty is as large on these rows as it will be on new ones.
    """
    from scipy.special import ndtr  # which would slow the start of `predict`

    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)[:MOST_COLUMNS]
    knots = np.quantile(x[:, varying], ndtr(KNOT_SCORES), axis=0).T
    candidates = (_ramps(x[:, varying], knots) @ SHAPES.T).reshape(len(x), -1)
    centers = candidates.mean(0)
    candidates -= centers

    fits, out_of_fold = [], np.zeros(len(x))
    for unseen in (fold == number for number in np.unique(fold)):
        heights, by_group = _fit(candidates, errors, errors.weights * ~unseen)
        out_of_fold[unseen] = candidates[unseen] @ heights + by_group[errors.group[unseen]]
        fits.append((heights, by_group))
    heights, by_group = (np.mean(part, 0) for part in zip(*fits, strict=True))
    if not _beats_constant(out_of_fold, errors):
        heights, by_group, out_of_fold = map(np.zeros_like, (heights, by_group, out_of_fold))

    gains = heights.reshape(-1, len(SHAPES)) @ SHAPES
    used = gains.any(1)
    return Difficulty(varying[used], knots[used], gains[used], by_group - heights @ centers), np.exp(out_of_fold)


def _ramps(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Measures how far each value has come from one knot to the next, from 0 to 1, as [N, F, K - 1]."""
    starts, widths = knots[:, :-1].astype(x.dtype), np.diff(knots).clip(NARROWEST).astype(x.dtype)
    return np.asarray(((x[:, :, None] - starts) / widths).clip(0, 1))


def _beats_constant(log_difficulty: np.ndarray, errors: Errors) -> bool:
    """Compares by the likelihood of Laplace errors, whose scale is a multiple of the difficulty."""
    relative = np.exp(log_difficulty - np.average(log_difficulty, weights=errors.weights))
    return bool(errors.weights @ (errors.sizes / relative) < errors.weights @ errors.sizes)


def _fit(candidates: np.ndarray, errors: Errors, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits the heights of the centred `candidates` [N, lines] by forward selection, and each group's effect."""
    heights, by_group, group = np.zeros(candidates.shape[1]), np.zeros(errors.groups + 1), errors.group
    if not (weights * errors.sizes).any():
        return heights, by_group
    shares = weights / weights.sum()
    chosen: list[int] = []
    log_difficulty, steps_left = np.zeros(len(group)), REFINEMENTS
    while steps_left:
        surprise = _surprise(errors.sizes / np.exp(log_difficulty), shares) + by_group[group]
        by_group = _group_effects(surprise, errors, shares)
        surprise -= by_group[group]

        lines = candidates[:, chosen].astype(float)
        step = np.linalg.lstsq(lines.T * shares @ lines, lines.T * shares @ surprise, rcond=1e-6)[0]
        heights[chosen] += step
        log_difficulty = lines @ heights[chosen] + by_group[group]
        steps_left -= 1

        best = _clearest(candidates, lines, surprise - lines @ step, shares) if len(chosen) < MOST_LINES else None
        if best is not None:
            chosen.append(best)
            steps_left = REFINEMENTS
        elif not chosen and not by_group.any():  # there is nothing to refine
            break
    return heights, by_group


def _clearest(candidates: np.ndarray, lines: np.ndarray, unexplained: np.ndarray, shares: np.ndarray) -> int | None:
    """Finds the candidate with the highest z-score beside the chosen `lines`, if it beats chance among so many."""
    weighted = (lines.T * shares).astype(np.float32)
    overlaps = weighted @ candidates
    variances = np.einsum("n,nl,nl->l", shares.astype(np.float32), candidates, candidates)
    new_variances = variances - (overlaps * (np.linalg.pinv(weighted @ lines) @ overlaps)).sum(0)
    noise = (shares @ unexplained**2) * (shares @ shares) * np.maximum(new_variances, 0.01 * variances)
    squared_scores = ((shares * unexplained).astype(np.float32) @ candidates) ** 2 / (noise + 1e-18)
    is_clear = squared_scores.max(initial=0) > 2 * np.log(2 * len(squared_scores) + 1)
    return int(squared_scores.argmax()) if is_clear else None


def _surprise(ratios: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Says how far each row would raise its log difficulty, by a Newton step towards one mean of log(ratio + floor)."""
    floor = FLOOR * np.median(ratios[(shares > 0) & (ratios > 0)])
    logs, slope = np.log(ratios + floor), shares @ (ratios / (ratios + floor))
    return np.asarray((logs - shares @ logs) / max(slope, 0.5))


def _group_effects(values: np.ndarray, errors: Errors, shares: np.ndarray) -> np.ndarray:
    """Shrinks each group's mean towards 0, as far as chance explains how the means differ (empirical Bayes)."""
    group, size = errors.group, errors.groups + 1
    values, totals = values - shares @ values, np.bincount(group, shares, size)
    within_group = shares / totals[group].clip(1e-300)
    means = np.bincount(group, within_group * values, size)
    inverse_rows = np.bincount(group, within_group**2, size)
    freedom = 1 - totals @ inverse_rows  # 0 if no group has two rows
    if freedom < 1e-9:
        return np.zeros(size)
    noise = shares @ (values - means[group]) ** 2 / freedom * inverse_rows
    between = max(totals @ (means**2 - noise), 0)
    return np.asarray(means * between / (between + noise + 1e-12))
