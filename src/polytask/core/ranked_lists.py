"""Ranking metrics, each as a value for every group of rows. Rows with one score count as in every order equally."""

from functools import cached_property

import numpy as np


class RankedLists:
    """The rows of each group, from the highest score down. A row is relevant if its gain is above 0.

    Each metric is an array with a value per group, NaN where the group does not count.
    """

    def __init__(self, scores: np.ndarray, gains: np.ndarray, groups: np.ndarray) -> None:
        """A row whose group is -1 is in none."""
        known = np.flatnonzero(groups >= 0)
        self.order = known[np.lexsort((-scores[known], groups[known]))]
        self.gains = gains[self.order].astype(float)
        starts_group = np.diff(groups[self.order], prepend=-1) != 0
        self._starts_tie = starts_group | (np.diff(scores[self.order], prepend=np.nan) != 0)
        self.group, self.starts = starts_group.cumsum() - 1, np.flatnonzero(starts_group)
        self.tie = self._starts_tie.cumsum() - 1
        self.place = np.arange(len(known)) - self.starts[self.group]  # from 0

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each group, of a value for each row in `order`."""
        return np.bincount(self.group, values, len(self.starts))

    def _shared_in_ties(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((np.bincount(self.tie, values) / np.bincount(self.tie))[self.tie])

    @cached_property
    def _by_gain(self) -> np.ndarray:
        """The best order: within each group, from the highest gain down."""
        return np.lexsort((-self.gains, self.group))

    def ndcg(self, k: int) -> np.ndarray:
        """With linear gains, as in scikit-learn. A gain below 0 counts as 0."""
        gains, discounts = self.gains.clip(0), (self.place < k) / np.log2(self.place + 2)
        return _ratio(self.total(self._shared_in_ties(gains) * discounts), self.total(gains[self._by_gain] * discounts))

    def recall(self, k: int) -> np.ndarray:
        is_relevant = self.gains > 0
        return _ratio(self.total(self._shared_in_ties(is_relevant) * (self.place < k)), self.total(is_relevant))

    def reciprocal_rank(self) -> np.ndarray:
        """In a tie of n rows with m relevant ones, the first is its j-th with the chance C(n - j, m - 1) / C(n, m)."""
        is_relevant = self.gains > 0
        relevant_rows = np.flatnonzero(is_relevant)
        first_relevant = relevant_rows[np.unique(self.group[relevant_rows], return_index=True)[1]]
        rows = np.flatnonzero(np.isin(self.tie, self.tie[first_relevant]))
        ties = self.tie[rows]
        n, m = np.bincount(self.tie)[ties], np.bincount(self.tie, is_relevant).astype(int)[ties]
        j = rows - np.flatnonzero(self._starts_tie)[ties] + 1
        rows, n, m, j = (each[n - j >= m - 1] for each in (rows, n, m, j))
        log_factorial = np.append(0, np.log(np.arange(1, n.max(initial=0) + 1)).cumsum())
        log_ratio = log_factorial[n - j] + log_factorial[n - m] - log_factorial[n - j - m + 1] - log_factorial[n]
        expected = np.bincount(self.group[rows], m * np.exp(log_ratio) / (self.place[rows] + 1), len(self.starts))
        return np.where(self.total(is_relevant) > 0, expected, np.nan)

    def concordance(self) -> np.ndarray:
        """Of the pairs of rows whose gains differ, the share in the right order. For gains of 0 and 1, that is AUC.

        Gains become ranks in their group. A pair is counted at the highest bit in which its ranks differ.
        """
        steps = (np.diff(self.gains[self._by_gain], prepend=0) != 0).cumsum()
        ranks = np.empty(len(steps), np.int64)
        ranks[self._by_gain] = steps - steps[self.starts][self.group]  # 0 for the highest gain
        right, pairs = np.zeros((2, len(self.starts)))
        for bit in range(int(ranks.max(initial=0)).bit_length()):
            block_of_row = self.starts[self.group] + (ranks >> bit + 1)  # rows of one group, alike in the higher bits
            rows = np.argsort(block_of_row, kind="stable")
            starts_block = np.diff(block_of_row[rows], prepend=-1) != 0
            starts_tie = starts_block | (np.diff(self.tie[rows], prepend=-1) != 0)
            tie, block = starts_tie.cumsum() - 1, starts_block[starts_tie].cumsum() - 1
            is_worse = ranks[rows] >> bit & 1
            worse, better = np.bincount(tie, is_worse), np.bincount(tie, 1 - is_worse)
            in_block = np.bincount(block, better)
            above = better.cumsum() - (in_block.cumsum() - in_block)[block] - better / 2
            group_of_tie = self.group[rows[starts_tie]]
            right += np.bincount(group_of_tie, worse * above, len(right))
            pairs += np.bincount(group_of_tie, worse * in_block[block], len(right))
        return _ratio(right, pairs)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.asarray(above / np.where(below > 0, below, np.nan))
