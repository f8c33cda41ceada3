"""Going through the training files for columns that may be ids."""

from collections.abc import Iterator, Sequence

import numpy as np

from polytask.tables.labels.reading import columns_of
from polytask.tables.labels.table import LabelTable
from polytask.tables.leakage.candidates import candidates, has_enough_values
from polytask.tables.leakage.evidence import Evidence
from polytask.tables.leakage.pairs import value_sizes
from polytask.tables.leakage.sample import Sample, some_rows
from polytask.tables.sources import Sources
from polytask.tables.spec import TableSpec
from polytask.tasks.base import Task

MOST_PASSES = 4  # over a long table, each to sample one column by value
FEWEST_REPEATS = 0.05  # of the rows; with fewer, nearly every row has a value of its own


def possible_ids(sources: Sources, spec: TableSpec, labels: LabelTable, targets: Sequence[Task]) -> Iterator[Evidence]:
    """The columns that have enough values, and whose values repeat. Each training file is judged by itself."""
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
    names = candidates(table, sample.columns, dropped, declared)
    if spec.image:  # no pixel is an id
        names = [name for name in names if name in dropped]
    if not names:
        return
    passes = 0
    for name, values in zip(names, sample.ranks(names).T, strict=True):
        sizes = value_sizes(values)
        if not has_enough_values(name, sizes, name == declared):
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
