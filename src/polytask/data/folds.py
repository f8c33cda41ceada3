"""The rows of one fold. The test rows are cut first, and take no part in any fold.

A fold is an ordinary split: it is scored on its test rows, stops on its validation rows, and trains on the others.

    by       scored on                         stops on                  trains on
    random   a stratified K-th of the rows     a share of the others     the rest
    group    a K-th of the groups              the groups that follow    the rest
    time     block k + 1 of K + 1              the latest rows before    all before those
    time, as a member of the saved model       block k                   all other blocks, so the latest too
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from polytask.core.errors import PolytaskError, count
from polytask.data.spec import Fold, SplitSpec
from polytask.data.splits import TEST, TRAIN, UNUSED, VAL, last_kept, stratified


@dataclass(frozen=True)
class FoldRows:
    """The N rows that folds are made of."""

    spec: SplitSpec
    fold: Fold
    keys: np.ndarray  # [N] strata (-1 for no label), group ranks or times
    classes: np.ndarray  # [N, tasks with classes], NaN where missing
    val_share: float
    gap: float
    train_on_val: bool  # so there is no gap before the validation rows

    def split(self, without_folds: np.ndarray) -> np.ndarray:
        """The split of `fold`, from one whose training rows are these."""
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
        parts = {"random": self._at_random, "group": self._by_group, "time": by_time}[self.spec.by](number)
        if TRAIN not in parts or (self.val_share and VAL not in parts):
            fix = "Use fewer folds" + (", or a shorter data.split.gap" if self.gap else "")
            raise PolytaskError(f"Fold {number} of {self.fold.count} has too few rows to train and to stop on. {fix}.")
        return parts

    @cached_property
    def _dealt(self) -> np.ndarray:
        """Each row's fold, from 1. Rows without a label have none, and always train."""
        rows = np.random.default_rng([self.spec.seed, 0]).permutation(np.flatnonzero(self.keys >= 0))
        rows = rows[np.argsort(self.keys[rows], kind="stable")]
        numbers = np.zeros(len(self.keys), int)
        numbers[rows] = 1 + _deal(self.classes[rows], self.fold.count)
        return numbers

    def _at_random(self, number: int) -> np.ndarray:
        scored = self._dealt == number
        parts = np.where(scored, TEST, TRAIN)
        if self.val_share:
            rng = np.random.default_rng([self.spec.seed, number])
            parts[stratified(self.val_share, rng, np.where(scored, -1, self.keys))] = VAL
        return parts

    def _by_group(self, number: int) -> np.ndarray:
        """The groups stand in a ring, in random order. So each fold stops on other groups, and all get to train."""
        places = np.unique(self.keys, return_inverse=True)[1]
        scored = _blocks(self.keys, self.fold.count) == number - 1
        parts = np.where(scored, TEST, TRAIN)
        if self.val_share:
            nearness = (places[scored].min() - places) % (places.max() + 1)  # highest just after the scored groups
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


def _deal(classes: np.ndarray, folds: int) -> np.ndarray:
    """Each row's fold, from 0. The folds take a row each at a time, the one whose classes they lack most.

    A fold with more of a class leaves less of it to train on. Its predictions for that class are then lower than the
    other folds', which lowers the AUC of all folds together.
    """
    numbers = np.arange(len(classes)) % folds
    if classes.shape[1] < 2:  # the rows are in the order of their one label already
        return numbers
    codes = np.nan_to_num(classes + 1).astype(int)  # a missing label counts as one more class
    codes += np.append(0, (codes.max(0) + 1).cumsum()[:-1])
    rarity = 1 / np.bincount(codes.ravel()).clip(1)
    held = np.zeros((folds, len(rarity)))
    for start in range(0, len(codes), folds):
        hand = codes[start : start + folds]
        takers, rows = linear_sum_assignment(held[:, hand].sum(2))
        numbers[start + rows] = takers
        held[takers[:, None], hand[rows]] += rarity[hand[rows]]
    return numbers


def _blocks(keys: np.ndarray, blocks: int) -> np.ndarray:
    """Each row's block, from 0 in the order of the keys. They have about equally many rows, and none is empty."""
    values, places, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    middles = sizes.cumsum() - sizes / 2
    starts = [0]
    for block in range(1, blocks):
        even = int(np.searchsorted(middles, len(keys) * block / blocks))
        starts.append(min(max(even, starts[-1] + 1), len(values) - (blocks - block)))
    return np.searchsorted(starts, places, side="right") - 1
