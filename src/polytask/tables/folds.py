"""Chooses the rows of one fold. The test rows are cut first, and take no part in any fold.

A fold is an ordinary split: it is scored on its test rows, stops on its validation rows, and trains on the others.

    by       scored on                         stops on                  trains on
    random   a stratified K-th of the rows     a share of the others     the rest
    group    a balanced K-th of the clusters   the clusters that follow  the rest
    time     block k + 1 of K + 1              the latest rows before    all before those
    time, as a member of the saved model       block k                   all other blocks, so the latest too
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polytask.core.errors import PolytaskError, count
from polytask.tables.dealing import deal_clusters, deal_rows, last_kept, stratified
from polytask.tables.spec import TEST, TRAIN, UNUSED, VAL, Fold, SplitSpec

DEFAULT_FOLDS = 5  # of `model=auto` and of a comparison, unless `folds` is set


@dataclass(frozen=True)
class FoldRows:
    """Holds the N rows that folds are made of."""

    spec: SplitSpec
    fold: Fold
    keys: np.ndarray  # [N] strata (-1 for no label), cluster ranks or times
    classes: np.ndarray  # [N, tasks with classes], NaN where missing
    val_share: float
    gap: float
    train_on_val: bool  # so there is no gap before the validation rows

    def split(self, without_folds: np.ndarray) -> np.ndarray:
        """Returns the split of `fold`, from one whose training rows are these."""
        _require_enough(self.spec, self.fold, self.keys)
        if not self.fold.number:
            for number in range(1, self.fold.count + 1):  # so that none fails after others have trained
                self._parts(number)
            return without_folds
        split = np.where(without_folds == TEST, UNUSED, without_folds).astype(without_folds.dtype)
        split[without_folds == TRAIN] = self._parts(self.fold.number)
        return split

    def _parts(self, number: int) -> np.ndarray:
        by_time = self._member if self.fold.member else self._forward
        parts = {"random": self._at_random, "time": by_time}.get(self.spec.by, self._by_cluster)(number)
        if TRAIN not in parts or (self.val_share and VAL not in parts):
            fix = "Use fewer folds" + (", or a shorter data.split.gap" if self.gap else "")
            raise PolytaskError(f"Fold {number} of {self.fold.count} has too few rows to train and to stop on. {fix}.")
        return parts

    @cached_property
    def _dealt(self) -> np.ndarray:
        """Returns each row's fold, from 1. In a random split, rows without a label have none, and always train."""
        if self.spec.by == "random":
            return deal_rows(self.keys, self.classes, self.fold.count, self.spec.seed)
        clusters = np.unique(self.keys, return_inverse=True)[1]
        return deal_clusters(clusters, self.classes, self.fold.count, self.spec.seed)[clusters]

    def _at_random(self, number: int) -> np.ndarray:
        scored = self._dealt == number
        parts = np.where(scored, TEST, TRAIN)
        if self.val_share:
            rng = np.random.default_rng([self.spec.seed, number])
            parts[stratified(self.val_share, rng, np.where(scored, -1, self.keys))] = VAL
        return parts

    def _by_cluster(self, number: int) -> np.ndarray:
        """Sets the folds in a ring. Each stops on clusters from those that follow it, so that all get to train."""
        scored = self._dealt == number
        parts = np.where(scored, TEST, TRAIN)
        if self.val_share:
            clusters = np.unique(self.keys, return_inverse=True)[1]
            nearness = (number - self._dealt) % self.fold.count * len(clusters) + clusters
            parts[~scored & (nearness > last_kept(nearness[~scored], self.val_share))] = VAL
        return parts

    def _forward(self, number: int) -> np.ndarray:
        times = self.keys
        scored = _blocks(times, self.fold.count + 1) == number
        earlier = times < times[scored].min() - self.gap
        parts = np.select([scored, earlier], [TEST, TRAIN], UNUSED)
        if self.val_share and earlier.any():
            stops = earlier & (times > last_kept(times[earlier], self.val_share))
            if stops.any() and not self.train_on_val:
                parts[earlier & (times >= times[stops].min() - self.gap)] = UNUSED
            parts[stops] = VAL
        return parts

    def _member(self, number: int) -> np.ndarray:
        stops = _blocks(self.keys, self.fold.count + 1) == number - 1
        return np.where(stops, VAL if self.val_share else TRAIN, TRAIN)


def _require_enough(spec: SplitSpec, fold: Fold, keys: np.ndarray) -> None:
    if spec.by == "random":
        found, needed = int(np.count_nonzero(keys >= 0)), fold.count
        what = count(found, "labelled row")
    else:
        found, needed = len(np.unique(keys)), fold.count + (spec.by == "time")
        what = f"{count(found, spec.by)} in column {spec.column!r}"
    if found < needed:
        raise PolytaskError(
            f"folds={fold.count} needs at least {needed:,}, and outside the test rows there are only {what}. "
            "Use fewer folds, or hold out no test rows with data.split.test=0."
        )


def _blocks(times: np.ndarray, blocks: int) -> np.ndarray:
    """Returns each row's block, from 0 in the order of time. They have about equally many rows, and none is empty."""
    values, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    middles = sizes.cumsum() - sizes / 2
    starts = [0]
    for block in range(1, blocks):
        even = int(np.searchsorted(middles, len(times) * block / blocks))
        starts.append(min(max(even, starts[-1] + 1), len(values) - (blocks - block)))
    return np.searchsorted(starts, places, side="right") - 1
