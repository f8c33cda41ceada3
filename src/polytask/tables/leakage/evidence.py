"""Judges whether a column is an id, whose values stand for individuals, such as patients, with several rows each.

No one sign tells an id from a category or a count, so signs are added up. docs/leakage.md lists them.
"""

from functools import cached_property

import numpy as np

from polytask.tables.io.profile import CLEAN_SHARE
from polytask.tables.io.table import Table
from polytask.tables.leakage.names import names_an_id, names_ordinary_values
from polytask.tables.leakage.pairs import Likeness, likeness, pair_up, value_sizes
from polytask.tables.leakage.sample import Sample

ENOUGH_SIGNS = 2
ALIKE = 0.1  # intraclass correlations, like the next two
VERY_ALIKE = 0.6
CONSTANT = 0.97  # not 1, since an age goes up between visits
MANY_VALUES = 100
FEW_ROWS = 10  # to a value
TRAIT_PAIRS = 500  # are enough to see that a column is constant


class Evidence:
    """Weighs the signs for the column `name`, whose ranks in the sample are `values`. `data.group` is `declared`."""

    def __init__(self, sample: Sample, name: str, values: np.ndarray, declared: bool) -> None:
        self.sample, self.name, self.declared = sample, name, declared
        self.sizes = value_sizes(values)
        self.same, self.neighbours = pair_up(values)

    @property
    def target(self) -> str | None:
        """Returns the target whose labels go together most within a value, or None if no target's do."""
        strongest = int(self._correlations.argmax())
        return self.sample.labels.names[strongest] if self.correlation >= ALIKE else None

    @property
    def correlation(self) -> float:
        return float(self._correlations.max())

    @property
    def is_id(self) -> bool:
        return self.declared or self.signs >= ENOUGH_SIGNS

    @cached_property
    def signs(self) -> int:
        is_named = names_an_id(self.name)
        has_many_values = len(self.sizes) >= MANY_VALUES
        signs = (
            is_named + (has_many_values and (is_named or self._has_small_clusters)) + (self.correlation >= VERY_ALIKE)
        )
        if names_ordinary_values(self.name):
            signs -= ENOUGH_SIGNS
        if signs < 0:  # the two signs that are left could not make up for it, and they cost a query
            return signs

        has_traits = bool(np.count_nonzero(~self._traits_follow_order) >= 2)
        if self._is_ordered:
            return signs + has_traits if is_named or has_traits else 0
        could_show_order = bool(self._of_labels.is_significant.any() or len(self._traits_follow_order))
        has_arbitrary_codes = (could_show_order or is_named) and _holds_codes(self.sample.table, self.name)
        return signs + has_traits + has_arbitrary_codes

    @property
    def _has_small_clusters(self) -> bool:
        """Tells whether most values repeat, but seldom. In amounts and free text, most do not repeat."""
        rows_per_value = self.sizes.mean() / self.sample.share_of_a_value
        return bool(np.median(self.sizes) >= 2 and rows_per_value <= FEW_ROWS)

    @cached_property
    def _is_ordered(self) -> bool:
        """Tells whether neighbouring values mean nearly the same, as 41 and 42 do in an age and do not in an id."""
        traits = self._traits_follow_order
        if len(traits) and traits.all():
            return True
        telling = self._of_labels.is_significant
        between = likeness(self.sample.labels.ranks[:, telling], self.neighbours).correlation
        return bool(between.sum() > self._chance * self._of_labels.correlation[telling].sum())

    @cached_property
    def _traits_follow_order(self) -> np.ndarray:
        """Tells for each trait, a column that is constant within a value, whether neighbouring values share it."""
        names, ranks = self.sample.others
        within = likeness(ranks, self.same.at_most(TRAIT_PAIRS))
        is_trait = within.is_significant & (within.correlation >= CONSTANT) & (np.array(names) != self.name)
        return likeness(ranks[:, is_trait], self.neighbours).correlation > self._chance

    @property
    def _chance(self) -> float:
        """Returns how alike neighbouring ids may be by chance, as a share of how alike the rows of one id are."""
        standard_error = len(self.sizes) ** -0.5
        return float(max(2.5 * standard_error, 0.25))

    @property
    def _correlations(self) -> np.ndarray:
        return np.where(self._of_labels.is_significant, self._of_labels.correlation, 0)

    @cached_property
    def _of_labels(self) -> Likeness:
        return likeness(self.sample.labels.ranks, self.same)


def _holds_codes(table: Table, name: str) -> bool:
    """Tells whether a candidate holds numbers or codes such as P017, and not words."""
    profile = table.profile(name)
    if profile is None:
        return True
    texts = profile.texts[:100]
    with_digits = sum(any(map(str.isdigit, text)) for text in texts)
    return with_digits >= CLEAN_SHARE * len(texts)
