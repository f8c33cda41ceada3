"""The columns that could be ids, going by what reading the table has already found out."""

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from polytask.tables.io.profile import CLEAN_SHARE
from polytask.tables.io.table import Table
from polytask.tables.leakage.names import names_an_id, names_individuals, names_ordinary_values
from polytask.tables.leakage.sample import EXACT_DIGITS, LONGEST_ID

MOST_CANDIDATES = 30
FEWEST_VALUES = 5
SEVERAL_VALUES = 12  # with fewer, a column is taken for a category unless its name is that of individuals


def candidates(table: Table, names: Sequence[str], dropped: Collection[str], declared: str | None) -> list[str]:
    """The likeliest of `names`: the `declared` one, those named like ids, and then those nearest the table's edges."""
    from_edge = {name: min(at, len(names) - at) for at, name in enumerate(names)}

    def priority(name: str) -> tuple[bool, bool, bool, int]:
        return name != declared, not names_an_id(name), names_ordinary_values(name), from_edge[name]

    ordered = sorted(names, key=priority)
    unread = [name for name in ordered if name in dropped]  # a look at each of these costs a query
    skipped = set(unread[MOST_CANDIDATES:])
    possible = (name for name in ordered if name == declared or (name not in skipped and _could_be_id(table, name)))
    return list(islice(possible, MOST_CANDIDATES))


def has_enough_values(name: str, sizes: np.ndarray, declared: bool = False) -> bool:
    """`sizes` has the rows of each value."""
    if declared or names_individuals(name):
        return len(sizes) >= FEWEST_VALUES
    if names_an_id(name):
        return len(sizes) >= SEVERAL_VALUES
    # As many values of equal size would make two rows as likely to match. A few values that fill the column count little.
    effective_values = sizes.sum() ** 2 / max(np.square(sizes).sum(), 1)
    return bool(effective_values >= SEVERAL_VALUES)


def holds_codes(table: Table, name: str) -> bool:
    """Whether a candidate holds numbers or codes such as P017, and not words."""
    profile = table.profile(name)
    if profile is None:
        return True
    texts = profile.texts[:100]
    with_digits = sum(any(map(str.isdigit, text)) for text in texts)
    return with_digits >= CLEAN_SHARE * len(texts)


def _could_be_id(table: Table, name: str) -> bool:
    """Whole numbers or short texts, of several values. Not fractions, dates or flags."""
    cell_type, profile = table.cell_type(name), table.profile(name)
    if cell_type not in ("number", "text") or table.declared(name) == "vector":
        return False
    if profile is None:
        span = table.span(name)
        return bool(span.whole) and (span.high - span.low + 1 >= FEWEST_VALUES or span.high > 10**EXACT_DIGITS)
    sizes = np.array([value.rows for value in profile.values])
    if not has_enough_values(name, sizes) or sizes.max() == 1:
        return False
    if cell_type == "text":
        return len(profile.values[0].text) <= LONGEST_ID
    has_fractions = any(value.point is not None and not value.point.is_integer() for value in profile.values)
    return not has_fractions and profile.share("point") >= CLEAN_SHARE
