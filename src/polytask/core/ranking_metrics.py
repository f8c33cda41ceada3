"""Defines the metrics that a task has with `data.group`: the means over users of what `RankedLists` gives."""

from collections.abc import Callable
from functools import cache

import numpy as np

from polytask.core.influence import on_mean
from polytask.core.metric import Metric, Scored
from polytask.core.ranked_lists import RankedLists

GAUC = "gauc"


def _mean_over_users(of_users: Callable[[RankedLists], np.ndarray], by_size: bool = False) -> Metric:
    """Makes a metric in which a user weighs as much as the mean of their rows' weights or, `by_size`, as the sum."""

    def counted(rows: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the value, the weight and one row of each user who counts."""
        lists = rows.lists
        values, weights = of_users(lists), lists.total(rows.weights[lists.order])
        weights = weights if by_size else weights / np.bincount(lists.user)
        counts = ~np.isnan(values)
        return values[counts], weights[counts], lists.order[lists.starts[counts]]

    def compute(rows: Scored) -> float | None:
        values, weights, _ = counted(rows)
        return float(np.average(values, weights=weights).clip(0, 1)) if len(values) else None

    def influence(rows: Scored) -> np.ndarray:
        """Puts a user's influence on one row, so that a user is one draw even across several blocks of time."""
        values, weights, bearers = counted(rows)
        return np.bincount(bearers, on_mean(values, weights), len(rows.labels))

    return Metric(compute, bounds=(0, 1), influence=influence)


@cache
def ranking_metrics(k: int) -> dict[str, Metric]:
    """Returns the metrics by name. A ranking is judged by the first."""
    return {
        f"ndcg@{k}": _mean_over_users(lambda lists: lists.ndcg(k)),
        f"recall@{k}": _mean_over_users(lambda lists: lists.recall(k)),
        "mrr": _mean_over_users(RankedLists.reciprocal_rank),
        GAUC: _mean_over_users(RankedLists.concordance, by_size=True),
    }


def is_ranking_metric(name: str) -> bool:
    k = name.partition("@")[2]
    return name in ranking_metrics(int(k) if k.isascii() and k.isdigit() else 1)


def counted_users(rows: Scored) -> dict[str, int]:
    """Counts the users with a relevant row, and those whose labels differ. GAUC alone rests on the latter."""
    lists = rows.lists
    differs = lists.gains != lists.gains[lists.starts][lists.user]
    return {
        "relevant_groups": int(np.count_nonzero(lists.total(lists.gains > 0))),
        "varied_groups": int(np.count_nonzero(lists.total(differs))),
    }
