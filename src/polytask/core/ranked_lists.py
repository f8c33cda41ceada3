"""Computes ranking metrics for every user. Rows with the same score count as the mean over all their orders."""

from functools import cached_property

import numpy as np


class RankedLists:
    """Orders each user's rows from the highest score down. A row is relevant if its gain is above 0.

    Each metric is an array with a value per user, NaN where the user does not count.
    """

    def __init__(self, scores: np.ndarray, gains: np.ndarray, users: np.ndarray) -> None:
        """Leaves out the rows whose user is -1."""
        known = np.flatnonzero(users >= 0)
        self.order = known[np.lexsort((-scores[known], users[known]))]
        self.gains = gains[self.order].astype(float)
        starts_user = np.diff(users[self.order], prepend=-1) != 0
        self._starts_tie = starts_user | (np.diff(scores[self.order], prepend=np.nan) != 0)
        self.user, self.starts = starts_user.cumsum() - 1, np.flatnonzero(starts_user)
        self.tie = self._starts_tie.cumsum() - 1
        self.place = np.arange(len(known)) - self.starts[self.user]  # from 0

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sums a value for each row in `order` over each user's rows."""
        return np.bincount(self.user, values, len(self.starts))

    def _shared_in_ties(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((np.bincount(self.tie, values) / np.bincount(self.tie))[self.tie])

    @cached_property
    def _by_gain(self) -> np.ndarray:
        """Gives the best order, in which each user's rows go from the highest gain down."""
        return np.lexsort((-self.gains, self.user))

    def ndcg(self, k: int) -> np.ndarray:
        """Computes NDCG with linear gains, as scikit-learn does. A gain below 0 counts as 0."""
        gains, discounts = self.gains.clip(0), (self.place < k) / np.log2(self.place + 2)
        return _ratio(self.total(self._shared_in_ties(gains) * discounts), self.total(gains[self._by_gain] * discounts))

    def recall(self, k: int) -> np.ndarray:
        is_relevant = self.gains > 0
        return _ratio(self.total(self._shared_in_ties(is_relevant) * (self.place < k)), self.total(is_relevant))

    def reciprocal_rank(self) -> np.ndarray:
        """In a tie of n rows with m relevant ones, the first is its j-th with the chance C(n - j, m - 1) / C(n, m)."""
        is_relevant = self.gains > 0
        relevant_rows = np.flatnonzero(is_relevant)
        first_relevant = relevant_rows[np.unique(self.user[relevant_rows], return_index=True)[1]]
        rows = np.flatnonzero(np.isin(self.tie, self.tie[first_relevant]))
        ties = self.tie[rows]
        n, m = np.bincount(self.tie)[ties], np.bincount(self.tie, is_relevant).astype(int)[ties]
        j = rows - np.flatnonzero(self._starts_tie)[ties] + 1
        rows, n, m, j = (values[n - j >= m - 1] for values in (rows, n, m, j))
        log_factorial = np.append(0, np.log(np.arange(1, n.max(initial=0) + 1)).cumsum())
        log_ratio = log_factorial[n - j] + log_factorial[n - m] - log_factorial[n - j - m + 1] - log_factorial[n]
        expected = np.bincount(self.user[rows], m * np.exp(log_ratio) / (self.place[rows] + 1), len(self.starts))
        return np.where(self.total(is_relevant) > 0, expected, np.nan)

    def concordance(self) -> np.ndarray:
        """Computes the share in the right order among the pairs of rows whose gains differ. For 0 and 1, that is AUC.

        Gains become ranks among their user's rows. A pair is counted at the highest bit in which its ranks differ.
        """
        steps = (np.diff(self.gains[self._by_gain], prepend=0) != 0).cumsum()
        ranks = np.empty(len(steps), np.int64)
        ranks[self._by_gain] = steps - steps[self.starts][self.user]  # 0 for the highest gain
        right, pairs = np.zeros((2, len(self.starts)))
        for bit in range(int(ranks.max(initial=0)).bit_length()):
            block_of_row = self.starts[self.user] + (ranks >> bit + 1)  # rows of one user, alike in the higher bits
            rows = np.argsort(block_of_row, kind="stable")
            starts_block = np.diff(block_of_row[rows], prepend=-1) != 0
            starts_tie = starts_block | (np.diff(self.tie[rows], prepend=-1) != 0)
            tie, block = starts_tie.cumsum() - 1, starts_block[starts_tie].cumsum() - 1
            is_worse = ranks[rows] >> bit & 1
            worse, better = np.bincount(tie, is_worse), np.bincount(tie, 1 - is_worse)
            in_block = np.bincount(block, better)
            above = better.cumsum() - (in_block.cumsum() - in_block)[block] - better / 2
            user_of_tie = self.user[rows[starts_tie]]
            right += np.bincount(user_of_tie, worse * above, len(right))
            pairs += np.bincount(user_of_tie, worse * in_block[block], len(right))
        return _ratio(right, pairs)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.asarray(above / np.where(below > 0, below, np.nan))
