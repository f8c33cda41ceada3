"""Goes through the training files for columns that may be ids."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from polytask.tables.io.expressions import columns_of
from polytask.tables.io.profile import CLEAN_SHARE
from polytask.tables.io.table import Table
from polytask.tables.labels.table import LabelTable
from polytask.tables.leakage.evidence import Evidence
from polytask.tables.leakage.names import names_an_id, names_individuals, names_ordinary_values
from polytask.tables.leakage.pairs import value_sizes
from polytask.tables.leakage.sample import EXACT_DIGITS, LONGEST_ID, Sample, some_rows
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tasks.base import Task

MOST_CANDIDATES = 30
FEWEST_VALUES = 5
SEVERAL_VALUES = 12  # with fewer, a column is taken for a category unless its name is that of individuals
MOST_PASSES = 4  # over a long table, each to sample one column by value
FEWEST_REPEATS = 0.05  # of the rows; with fewer, nearly every row has a value of its own


def possible_ids(sources: Sources, labels: LabelTable, targets: Sequence[Task]) -> Iterator[Evidence]:
    """Yields the columns that have enough values, and whose values repeat. Each training file is judged by itself."""
    spec = sources.spec
    no_ids = [spec.task_column, spec.split.column]
    for task in spec.all_tasks:
        no_ids += [task.weight, *columns_of(sources.training, task.label, "a label")]
    start = 0
    for table in sources.training:
        excluded = {table.spelling(name) for name in no_ids if name and name in table}
        columns = [name for name in table.names if name not in excluded]
        yield from _in_sample(Sample(table, start, labels, targets, columns, some_rows(table.rows)), spec)
        start += table.rows


def _in_sample(sample: Sample, spec: TableSpec) -> Iterator[Evidence]:
    table = sample.table
    declared = table.spelling(spec.group) if spec.group and spec.group in table else None
    dropped = {table.spelling(name) for name in spec.drop if name in table}
    names = _candidates(table, sample.columns, dropped, declared)
    if spec.image:  # no pixel is an id
        names = [name for name in names if name in dropped]
    if not names:
        return
    passes = 0
    for name, values in zip(names, sample.ranks(names).T, strict=True):
        sizes = value_sizes(values)
        if not _has_enough_values(name, sizes, name == declared):
            continue
        own_sample = sample
        if len(sample.rows) < table.rows and np.median(sizes) == 1:
            if (passes := passes + 1) > MOST_PASSES:
                continue
            own_sample = sample.by_value(name)
            values = own_sample.ranks([name])[:, 0]
        evidence = Evidence(own_sample, name, values, name == declared)
        if len(evidence.same.first) > FEWEST_REPEATS * evidence.sizes.sum():
            yield evidence


def _candidates(table: Table, names: Sequence[str], dropped: Collection[str], declared: str | None) -> list[str]:
    """Picks the likeliest `names`: the `declared` one, those named like ids, then those nearest the table's edges."""
    from_edge = {name: min(at, len(names) - at) for at, name in enumerate(names)}

    def priority(name: str) -> tuple[bool, bool, bool, int]:
        return name != declared, not names_an_id(name), names_ordinary_values(name), from_edge[name]

    ordered = sorted(names, key=priority)
    unread = [name for name in ordered if name in dropped]  # a look at each of these costs a query
    skipped = set(unread[MOST_CANDIDATES:])
    possible = (name for name in ordered if name == declared or (name not in skipped and _could_be_id(table, name)))
    return list(islice(possible, MOST_CANDIDATES))


def _has_enough_values(name: str, sizes: np.ndarray, declared: bool = False) -> bool:
    """Tells whether a column has enough values to be an id. `sizes` has the rows of each value."""
    if declared or names_individuals(name):
        return len(sizes) >= FEWEST_VALUES
    if names_an_id(name):
        return len(sizes) >= SEVERAL_VALUES
    # As many values of equal size would make two rows as likely to match. A few values that fill the column count little.
    effective_values = sizes.sum() ** 2 / max(np.square(sizes).sum(), 1)
    return bool(effective_values >= SEVERAL_VALUES)


def _could_be_id(table: Table, name: str) -> bool:
    """Tells whether a column holds several whole numbers or short texts, and not fractions, dates or flags."""
    cell_type, profile = table.cell_type(name), table.profile(name)
    if cell_type not in ("number", "text") or table.declared(name) == "vector":
        return False
    if profile is None:
        span = table.span(name)
        return bool(span.whole) and (span.high - span.low + 1 >= FEWEST_VALUES or span.high > 10**EXACT_DIGITS)
    sizes = np.array([value.rows for value in profile.values])
    if not _has_enough_values(name, sizes) or sizes.max() == 1:
        return False
    if cell_type == "text":
        return len(profile.values[0].text) <= LONGEST_ID
    has_fractions = any(value.point is not None and not value.point.is_integer() for value in profile.values)
    return not has_fractions and profile.share("point") >= CLEAN_SHARE
