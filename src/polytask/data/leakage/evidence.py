"""Whether a column is an id: its values stand for individuals, such as patients, that have several rows each.

No one sign tells an id from a category or a count, so signs are added up. docs/leakage.md lists them.
"""

from functools import cached_property

import numpy as np

from polytask.data.leakage.candidates import holds_codes
from polytask.data.leakage.names import names_an_id, names_ordinary_values
from polytask.data.leakage.pairs import Likeness, likeness, pair_up, value_sizes
from polytask.data.leakage.sample import Sample

ENOUGH_SIGNS = 2
ALIKE = 0.1  # intraclass correlations, like the next two
VERY_ALIKE = 0.6
CONSTANT = 0.97  # not 1, since an age goes up between visits
MANY_VALUES = 100
FEW_ROWS = 10  # to a value
TRAIT_PAIRS = 500  # are enough to see that a column is constant


class Evidence:
    """On the column `name`, whose ranks in the sample are `values`. It is `declared` if it is `data.group`."""

    def __init__(self, sample: Sample, name: str, values: np.ndarray, declared: bool) -> None:
        self.sample, self.name, self.declared = sample, name, declared
        self.sizes = value_sizes(values)
        self.same, self.neighbours = pair_up(values)

    @cached_property
    def alike_labels(self) -> tuple[str, float] | None:
        """The target whose labels go together most within a value, and their correlation. None if no target's do."""
        correlations = self._of_labels.correlation * self._of_labels.is_significant
        strongest = int(correlations.argmax())
        if correlations[strongest] < ALIKE:
            return None
        return self.sample.labels.names[strongest], float(correlations[strongest])

    @property
    def correlation(self) -> float:
        return self.alike_labels[1] if self.alike_labels else 0.0

    @property
    def is_id(self) -> bool:
        return self.declared or self.signs >= ENOUGH_SIGNS

    @cached_property
    def signs(self) -> int:
        is_named = names_an_id(self.name)
        has_traits = np.count_nonzero(~self._traits_follow_order) >= 2
        if self._is_ordered and not (is_named or has_traits):
            return 0
        could_show_order = self._of_labels.is_significant.any() or len(self._traits_follow_order) > 0
        is_arbitrary = not self._is_ordered and (could_show_order or is_named)
        signs = [
            is_named,
            is_arbitrary and holds_codes(self.sample.table, self.name),
            has_traits,
            self._has_small_groups,
            self.correlation >= VERY_ALIKE,
        ]
        return int(sum(signs)) - ENOUGH_SIGNS * names_ordinary_values(self.name)

    @property
    def _has_small_groups(self) -> bool:
        """Most values must repeat: in amounts and free text, most do not."""
        rows_per_value = self.sizes.mean() / self.sample.share_of_a_value
        return bool(len(self.sizes) >= MANY_VALUES and np.median(self.sizes) >= 2 and rows_per_value <= FEW_ROWS)

    @cached_property
    def _is_ordered(self) -> bool:
        """Whether neighbouring values mean nearly the same, as 41 and 42 do in an age and do not in an id."""
        traits = self._traits_follow_order
        if len(traits) and traits.all():
            return True
        telling = self._of_labels.is_significant
        between = likeness(self.sample.labels.ranks[:, telling], self.neighbours).correlation
        return bool(between.sum() > self._chance * self._of_labels.correlation[telling].sum())

    @cached_property
    def _traits_follow_order(self) -> np.ndarray:
        """For each trait, a column that is constant within a value: whether it is alike in neighbouring values too."""
        names, ranks = self.sample.others
        within = likeness(ranks, self.same.at_most(TRAIT_PAIRS))
        is_trait = within.is_significant & (within.correlation >= CONSTANT) & (np.array(names) != self.name)
        return likeness(ranks[:, is_trait], self.neighbours).correlation > self._chance

    @property
    def _chance(self) -> float:
        """How alike neighbouring ids may be by chance, as a share of how alike the rows of one id are."""
        standard_error = len(self.sizes) ** -0.5
        return float(max(2.5 * standard_error, 0.25))

    @cached_property
    def _of_labels(self) -> Likeness:
        return likeness(self.sample.labels.ranks, self.same)
