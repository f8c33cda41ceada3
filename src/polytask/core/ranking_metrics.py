"""The metrics that a task has with `data.group`: means over the groups of what `RankedLists` gives for each."""

from collections.abc import Callable
from functools import cache

import numpy as np

from polytask.core.influence import on_mean
from polytask.core.metric import Metric, Scored
from polytask.core.ranked_lists import RankedLists

GAUC = "gauc"


def _mean_over_groups(of_groups: Callable[[RankedLists], np.ndarray], by_size: bool = False) -> Metric:
    """A group weighs as much as the mean of its rows or, `by_size`, as their sum."""

    def counted(rows: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each group that counts: its value, its weight and one of its rows."""
        lists = rows.lists
        values, weights = of_groups(lists), lists.total(rows.weights[lists.order])
        weights = weights if by_size else weights / np.bincount(lists.group)
        counts = ~np.isnan(values)
        return values[counts], weights[counts], lists.order[lists.starts[counts]]

    def compute(rows: Scored) -> float | None:
        values, weights, _ = counted(rows)
        return float(np.average(values, weights=weights).clip(0, 1)) if len(values) else None

    def influence(rows: Scored) -> np.ndarray:
        """One row bears all of its group's, so that a group is one draw even if it spans several blocks of time."""
        values, weights, bearers = counted(rows)
        return np.bincount(bearers, on_mean(values, weights), len(rows.labels))

    return Metric(compute, bounds=(0, 1), influence=influence)


@cache
def ranking_metrics(k: int) -> dict[str, Metric]:
    """The first is the one by which a ranking is judged."""
    return {
        f"ndcg@{k}": _mean_over_groups(lambda lists: lists.ndcg(k)),
        f"recall@{k}": _mean_over_groups(lambda lists: lists.recall(k)),
        "mrr": _mean_over_groups(RankedLists.reciprocal_rank),
        GAUC: _mean_over_groups(RankedLists.concordance, by_size=True),
    }


def is_ranking_metric(name: str) -> bool:
    k = name.partition("@")[2]
    return name in ranking_metrics(int(k) if k.isascii() and k.isdigit() else 1)


def counted_groups(rows: Scored) -> dict[str, int]:
    """Those with a relevant row, which all but GAUC count, and those whose labels differ, which GAUC counts."""
    lists = rows.lists
    differs = lists.gains != lists.gains[lists.starts][lists.group]
    return {
        "relevant_groups": int(np.count_nonzero(lists.total(lists.gains > 0))),
        "varied_groups": int(np.count_nonzero(lists.total(differs))),
    }
