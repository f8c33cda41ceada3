"""Holds an accelerated proximal solver, and the penalties' proximal maps. A map takes (W, step times strength)."""

from collections.abc import Callable, Sequence

import numpy as np

from polytask.linear.base import Solution
from polytask.linear.grams import Grams

Prox = Callable[[np.ndarray, float], np.ndarray]


def fista(
    grams: Grams,
    terms: Sequence[tuple[Prox, float]],
    start: Solution | None,
    tol: float,
    max_iter: int,
    ridge: float = 0,
) -> tuple[np.ndarray, int, bool]:
    """Finds the P_i that minimise S(W) + (ridge / 2) |W|^2 + sum_i strength_i penalty_i(P_i), where W = sum_i P_i.

    FISTA (Beck and Teboulle 2009), restarted whenever the momentum points uphill (O'Donoghue and Candes 2015).
    It stops when a proximal step, as a gradient, is under `tol` times the gradient at zero.
    """
    curvature = len(terms) * (2 * (grams.spectrum[0][:, -1] / grams.divisor).max() + ridge) or 1.0
    parts = ahead = start.learned["parts"] if start else np.zeros((len(terms), *grams.xy.shape))
    enough = tol * np.linalg.norm(2 * grams.xy / grams.divisor[:, None]) / curvature
    momentum = 1.0
    for iteration in range(1, max_iter + 1):
        coef = ahead.sum(0)
        stepped = ahead - (grams.gradient(coef) + ridge * coef) / curvature
        new = np.stack(
            [prox(part, strength / curvature) for part, (prox, strength) in zip(stepped, terms, strict=True)]
        )
        if np.linalg.norm(back := ahead - new) <= enough:
            return new, iteration, True
        momentum = 1.0 if np.vdot(back, new - parts) > 0 else momentum
        following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        parts, ahead, momentum = new, new + (momentum - 1) / following * (new - parts), following
    return parts, max_iter, False


def _kept(sizes: np.ndarray, cut: float | np.ndarray) -> np.ndarray:
    return np.asarray((sizes - cut).clip(0) / np.where(sizes > 0, sizes, 1))


def _cut_for_square(sizes: np.ndarray, strength: float) -> float:
    """Finds what (strength / 2) (sum of sizes)^2 takes off each size: strength times the sum of what is left."""
    ordered = np.sort(sizes.ravel())[::-1]
    return float((strength * ordered.cumsum() / (1 + strength * np.arange(1, len(ordered) + 1))).max())


def _on_singular_values(coef: np.ndarray, cut: Callable[[np.ndarray], float]) -> np.ndarray:
    if coef.shape[0] < coef.shape[1]:
        return _on_singular_values(coef.T, cut).T
    squares, vectors = np.linalg.eigh(coef.T @ coef)
    sizes = np.sqrt(squares.clip(0))
    return np.asarray(coef @ ((vectors * _kept(sizes, cut(sizes))) @ vectors.T))


def entries(coef: np.ndarray, strength: float) -> np.ndarray:
    """Applies the map of sum |W_tj|."""
    return np.asarray(coef - coef.clip(-strength, strength))


def feature_norms(coef: np.ndarray, strength: float) -> np.ndarray:
    """Applies the map of sum_j |W_.j|."""
    return np.asarray(coef * _kept(np.linalg.norm(coef, axis=0), strength))


def task_norms(coef: np.ndarray, strength: float) -> np.ndarray:
    """Applies the map of sum_t |W_t.|."""
    return feature_norms(coef.T, strength).T


def feature_maxima(coef: np.ndarray, strength: float) -> np.ndarray:
    """Applies the map of sum_j max_t |W_tj|: each feature is capped where what is cut off sums to the strength."""
    ordered = -np.sort(-np.abs(coef), 0)
    cap = ((ordered.cumsum(0) - strength) / np.arange(1, len(coef) + 1)[:, None]).max(0).clip(0)
    return np.asarray(coef.clip(-cap, cap))


def nuclear(coef: np.ndarray, strength: float) -> np.ndarray:
    """Applies the map of the sum of the singular values."""
    return _on_singular_values(coef, lambda _: strength)


def half_nuclear_squared(coef: np.ndarray, strength: float) -> np.ndarray:
    return _on_singular_values(coef, lambda sizes: _cut_for_square(sizes, strength))


def half_feature_norms_squared(coef: np.ndarray, strength: float) -> np.ndarray:
    sizes = np.linalg.norm(coef, axis=0)
    return np.asarray(coef * _kept(sizes, _cut_for_square(sizes, strength)))
