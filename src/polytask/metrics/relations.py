"""Correlates tasks, and finds those that belong together by a symmetric measure of how alike they are."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform

UNRELATED = 0.2  # tasks whose mean affinity is lower are never in one set
CLEAR_GAP = 0.15  # between the affinities of two successive merges


def correlation(covariance: np.ndarray) -> np.ndarray:
    """Turns a covariance into correlations. What does not vary is related to nothing."""
    deviations = np.sqrt(covariance.diagonal().clip(0))
    scale = np.where(deviations > 1e-9 * deviations.max(), deviations, np.inf)
    matrix = (covariance / scale / scale[:, None]).clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return np.asarray(matrix)


def block_correlation(outputs: np.ndarray, widths: list[int]) -> np.ndarray:
    """Correlates tasks with `widths` columns of `outputs` each, by the root of the RV coefficient (Escoufier 1973).

    For two single columns that is the size of their correlation, and it gets that correlation's sign.
    """
    starts = np.cumsum([0, *widths[:-1]])
    covariance = np.atleast_2d(np.cov(outputs.T, bias=True))
    sizes = np.sqrt(correlation(np.add.reduceat(np.add.reduceat(covariance**2, starts, 0), starts, 1)))
    single = np.equal(widths, 1)
    return np.asarray(np.where(single & single[:, None] & (covariance[starts][:, starts] < 0), -sizes, sizes))


def _tree(affinity: np.ndarray) -> np.ndarray:
    return np.asarray(linkage(squareform(1 - affinity, checks=False).clip(0), "average"))


def related_task_sets(correlations: np.ndarray, at_gaps: bool = True) -> list[list[int]]:
    """Finds sets of related tasks, largest first, by average linkage. A task also learns from its opposite.

    The tree is cut where tasks become unrelated or, with `at_gaps`, above that at the widest clear gap between merges.
    """
    if len(correlations) < 2:
        return [[0]]
    tree = _tree(np.abs(correlations))
    levels, cut = 1 - tree[:, 2], UNRELATED
    if at_gaps and len(gaps := -np.diff(levels)) and gaps.max() >= CLEAR_GAP:
        cut = max(cut, levels[gaps.argmax()] - gaps.max() / 2)
    labels = fcluster(tree, 1 - cut, "distance")
    return sorted(
        (np.flatnonzero(labels == label).tolist() for label in set(labels)), key=lambda tasks: (-len(tasks), tasks)
    )


def alike_together(correlations: np.ndarray) -> np.ndarray:
    """Orders the tasks so that related ones show as blocks."""
    return np.asarray(leaves_list(_tree(correlations))) if len(correlations) > 2 else np.arange(len(correlations))
