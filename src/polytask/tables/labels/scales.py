"""Measures the mean and deviation that scale labels for training: one for a target, or one for each of its tasks."""

from collections.abc import Sequence

import numpy as np

from polytask.core.errors import PolytaskError
from polytask.schema import Scale
from polytask.tasks.base import Task

FEWEST_ROWS = 5  # from which a task's own deviation is believed
LARGEST_RATIO = 3  # of the spreads of a task and of its target, if they are to share a scale
NOISE = 6  # times 1 / sqrt(rows): how far chance may move the log of a task's spread, even with long tails
UNLIKE_SHARE = 0.05  # of the tasks, from which all are scaled apart


class Moments:
    """Keeps weighted means and deviations by group, merged block by block (Chan, Golub and LeVeque 1983)."""

    def __init__(self, groups: int) -> None:
        self.rows, self.weight, self.mean, self.squares = np.zeros((4, groups))

    def add(self, values: np.ndarray, weights: np.ndarray, group: np.ndarray) -> None:
        groups = len(self.rows)
        weight = np.bincount(group, weights, groups)
        mean = np.bincount(group, weights * values, groups) / np.where(weight, weight, 1)
        shift, share = mean - self.mean, weight / np.where(weight, self.weight + weight, 1)
        self.squares += (
            np.bincount(group, weights * (values - mean[group]) ** 2, groups) + shift**2 * self.weight * share
        )
        self.mean += shift * share
        self.weight += weight
        self.rows += np.bincount(group, minlength=groups)

    @property
    def deviation(self) -> np.ndarray:
        return np.asarray(np.sqrt(self.squares / np.where(self.weight, self.weight, 1)))


class LabelScales:
    """Takes one target's training labels a block at a time. It keeps every `stride`-th, to compare its tasks."""

    def __init__(self, target: Task, groups: Sequence[str], stride: int) -> None:
        self.target, self.groups, self.stride = target, groups, stride
        self.together, self.by_task = Moments(1), Moments(max(len(groups), 1))
        self.low, self.high = np.inf, -np.inf
        self.sample = [np.empty((2, 0))]  # labels, and their groups

    def add(self, labels: np.ndarray, weights: np.ndarray, group: np.ndarray) -> None:
        counted = ~np.isnan(labels) & (weights > 0)
        labels, weights, group = labels[counted], weights[counted], group[counted]
        if not len(labels):
            return
        if np.abs(labels).max() > 1e150:
            raise PolytaskError(f"The label of {self.target.name!r} has numbers past 1e150. Empty those cells.")
        self.together.add(labels, weights, np.zeros_like(group))
        self.low, self.high = min(self.low, labels.min()), max(self.high, labels.max())
        if self.groups:
            self.by_task.add(labels, weights, group)
            self.sample.append(np.stack([labels[:: self.stride], group[:: self.stride]]))

    def scaled_target(self, may_be_constant: bool) -> Task:
        """Returns the target with its scale. It `may_be_constant` in one fold, which can lack a rare label."""
        mean, deviation = float(self.together.mean[0]), float(self.together.deviation[0])
        if self.low < self.high:
            return self.target.scaled_to(mean, deviation)
        if may_be_constant:
            return self.target.scaled_to(mean, 1.0)
        raise PolytaskError(
            f"The label of {self.target.name!r} has {'only one value' if self.together.rows[0] else 'no values'} in "
            "the training rows: nothing to learn. Check its `where`, its weights and the split, or remove the task."
        )

    def own_scales(self) -> dict[str, Scale]:
        """Returns a scale for each group. One with few labels, or constant ones, has at least the typical deviation."""
        rows, means, deviations = self.by_task.rows, self.by_task.mean, self.by_task.deviation
        is_sure = (rows >= FEWEST_ROWS) & (deviations > 1e-9 * np.abs(means))
        typical = np.median(deviations[is_sure]) if is_sure.any() else self.target.scale
        deviations = np.where(is_sure, deviations, np.maximum(deviations, typical))
        tasks = {
            self.groups[at]: self.target.scaled_to(means[at], deviations[at]) for at in range(len(rows)) if rows[at]
        }
        return {group: Scale(float(task.mean), float(task.scale)) for group, task in tasks.items()}

    def tasks_differ(self, target: Task, among: range) -> bool:
        """Tells whether some of those tasks would drown on the scale of `target`, or drown the others.

        Tasks in the same units do better on one scale, where they can share their level and their slopes.
        """
        labels, group = np.concatenate(self.sample, 1)
        if not len(labels):
            return False
        common = _spread(labels) * target.scale / self.scaled_target(True).scale  # a source model has its own scale
        order = group.argsort(kind="stable")
        by_task = np.split(labels[order], np.searchsorted(group[order], np.arange(1, len(self.groups))))
        spreads = [(_spread(by_task[at]), len(by_task[at])) for at in among if len(by_task[at]) >= FEWEST_ROWS]
        unlike = [
            abs(np.log(spread / common)) > np.log(LARGEST_RATIO) + NOISE / np.sqrt(rows)
            for spread, rows in spreads
            if spread and common
        ]
        return bool(unlike) and bool(np.mean(unlike) >= UNLIKE_SHARE)


def _spread(labels: np.ndarray) -> float:
    """Measures from the first to the last decile, which a long tail hardly moves."""
    return float(np.ptp(np.quantile(labels, [0.1, 0.9])))
