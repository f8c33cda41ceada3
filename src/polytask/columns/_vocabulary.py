"""Decides which categories get a slot of their own, for a column of categories and for the items of lists."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polytask.columns.encoding import FeatureEncoder
from polytask.columns.fitting import FitOptions
from polytask.core.features import Feature
from polytask.core.spellings import case_matters, look_alike_codes, warn_of_spellings
from polytask.core.text import Lookup, key_for

MANY = 100  # categories, past which one must be seen twice
VERY_MANY = 100_000  # and five times
UNSEEN = "Unseen categories: {values} that training did not keep ({columns}), predicted as unknown."

Cells = Callable[[], Iterable[tuple[Sequence[str | None], int]]]  # each distinct cell's categories, and its rows


@dataclass(frozen=True)
class Tally:
    rows: Counter[str | None]  # of each category, by its key
    lengths: Counter[int]  # the rows that have this many categories
    codes: bool
    cased: bool


def tally(feature: Feature, cells: Cells, options: FitOptions, counts_empty: bool) -> Tally:
    """Counts each category's rows. The cells decide how spellings match, unless the feature has a vocabulary."""
    rows_of: Counter[str | None] = Counter()
    for texts, rows in cells():
        for text in texts:
            rows_of[text] += rows
    spellings, codes, cased = list(rows_of), feature.codes, feature.cased
    if not feature.categories:
        codes = options.rules.keeps_spellings and bool(look_alike_codes(spellings))
        cased = options.rules.keeps_case and case_matters(spellings, rows_of)
    key = key_for(feature.verbatim, codes, cased)
    warn_of_spellings(feature.column, spellings, key)
    key_of = {text: key(text) for text in spellings}
    found = Tally(Counter(), Counter([0]), codes, cased)
    for texts, rows in cells():
        keys = {key_of[text] for text in texts if key_of[text] or counts_empty}
        found.lengths[len(keys)] += rows
        for category in keys:
            found.rows[category] += rows
    return found


def with_vocabulary(feature: Feature, found: Tally, size: int, options: FitOptions) -> Feature:
    """Gives a feature its categories, the commonest first. `size` also counts those too rare to have been tallied."""
    min_rows = options.min_count or (5 if size > VERY_MANY else 2 if size > MANY else 1)
    kept = [key for key, rows in found.rows.items() if rows >= min_rows]
    kept.sort(key=lambda key: (-found.rows[key], key or ""))
    is_cut = len(kept) > options.max_categories
    buckets = min(options.hash_buckets, 4 * (size - options.max_categories)) if is_cut else 0
    categories = tuple(kept[: options.max_categories])
    return feature.replace(categories=categories, buckets=buckets, codes=found.codes, cased=found.cased)


def extended(feature: Feature, refitted: Feature) -> Feature:
    """Adds the new categories after the known ones."""
    categories = tuple(dict.fromkeys([*feature.categories, *refitted.categories]))
    return feature.replace(categories=categories, codes=refitted.codes, cased=refitted.cased)


def lookup_for(feature: Mapping[str, Any]) -> Lookup:
    key = key_for(feature["verbatim"], feature["codes"], feature["cased"])
    return Lookup(feature["categories"], key, feature["buckets"])


class VocabularyEncoder(FeatureEncoder):
    """Looks categories up in its feature's vocabulary."""

    def __init__(self, feature: Mapping[str, Any]) -> None:
        super().__init__(feature)
        self.lookup = lookup_for(feature)


def slot_names(features: Sequence[Feature], slots: Sequence[range]) -> list[str]:
    """Names each of the slots that get a column of their own, such as `city = oslo`."""
    names = []
    for feature, own in zip(features, slots, strict=True):
        for slot in own:
            category = feature.categories[slot - 1] or "(empty)" if slot <= len(feature.categories) else "(hashed)"
            names.append(f"{feature.title} = {category}")
    return names
