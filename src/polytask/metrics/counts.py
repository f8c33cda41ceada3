"""Counts what a metric rests on, and says whether that is too little to trust it or its interval."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polytask.core.weighted_metrics import effective_rows
from polytask.metrics.units import BLOCKS, Units

ENOUGH = {"rows": 30, "events": 10, "groups": 30, "blocks": BLOCKS}
BLOCKS_WITH_EVENTS = BLOCKS // 2
UNEVEN = 1 / 3  # rows that weigh unequally, or clusters of unequal size, must be worth this share of enough equal ones


@dataclass(frozen=True)
class Counts:
    sizes: dict[str, int]  # rows; events, if there are classes; groups or blocks, if those are the units
    too_few: frozenset[str]  # among the keys of ENOUGH

    def flagged_like(self, others: Iterable["Counts"]) -> "Counts":
        return Counts(self.sizes, self.too_few.union(*(counts.too_few for counts in others)))

    def beside(self, sizes: dict[str, int]) -> "Counts":
        lacking = (name for name, size in sizes.items() if size < ENOUGH.get(name, 0))
        return Counts(self.sizes | sizes, self.too_few.union(lacking))

    def as_json(self) -> dict[str, Any]:
        return {**self.sizes, "too_few": [name for name in ENOUGH if name in self.too_few]}


def counts_of(units: Units, weights: np.ndarray | None = None, classes: np.ndarray | None = None) -> Counts:
    """Counts rows with positive weights. The events are the rows of the rarest class that occurs, if two do."""
    weights = np.ones(len(units.of_row)) if weights is None else weights
    sizes, too_few = {"rows": len(weights)}, set()
    if classes is not None:
        found, rows_of_class = np.unique(classes, return_counts=True)
        is_event = classes == found[rows_of_class.argmin()] if len(found) > 1 else np.zeros(len(classes), bool)
        sizes["events"] = int(is_event.sum())
        enough_units = BLOCKS_WITH_EVENTS if units.name == "blocks" else ENOUGH["events"]
        if sizes["events"] < ENOUGH["events"] or _are_under(enough_units, units.of_row[is_event], weights[is_event]):
            too_few.add("events")
    sizes[units.name] = len(np.unique(units.of_row))
    if _are_under(ENOUGH[units.name], units.of_row, weights):
        too_few.add(units.name)
    if sizes["rows"] < ENOUGH["rows"]:
        too_few.add("rows")
    return Counts(sizes, frozenset(too_few))


def _are_under(enough: int, unit_of_row: np.ndarray, weights: np.ndarray) -> bool:
    """Says whether these rows have too few units, or too uneven ones."""
    unit_weights = np.bincount(np.unique(unit_of_row, return_inverse=True)[1], weights)
    return len(unit_weights) < enough or effective_rows(unit_weights) < UNEVEN * enough
