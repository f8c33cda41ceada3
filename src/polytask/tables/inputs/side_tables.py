"""Which columns of its side tables a model keeps."""

from collections.abc import Iterator

from polytask.tables.inputs.transform import Transform
from polytask.tables.io.expressions import columns_in
from polytask.tables.joins import KeptTable
from polytask.tables.sources import Sources


def tables_to_keep(sources: Sources, transform: Transform) -> tuple[KeptTable, ...]:
    """With the columns that the model reads to predict or to score.

    A model that continues another has that one's tables in `transform`. Fresher ones take their place.
    """
    key = sources.conventions.key
    wanted = set(map(key, _used_columns(sources, transform)))
    for side in reversed(sources.sides):  # a key may come from an earlier table
        if wanted.intersection(map(key, side.columns)):
            wanted.add(key(side.key))
    if transform.joins:
        return tuple(table for old in transform.joins for table in _refreshed(old, sources, transform))
    wanted -= sources.own_columns
    tables = []
    for side in sources.sides:
        if names := [name for name in side.columns if key(name) in wanted]:
            tables.append(KeptTable.of(side, names, transform.columns))
            wanted -= set(map(key, names))
    return tuple(tables)


def _used_columns(sources: Sources, transform: Transform) -> Iterator[str]:
    yield from transform.columns
    yield from filter(None, [transform.task_column, transform.gauc_column, transform.split_column])
    for task in transform.labels:
        for text in filter(None, [task.label, task.where, task.weight]):
            yield text
            yield from columns_in(sources.db, text) or ()


def _refreshed(old: KeptTable, sources: Sources, transform: Transform) -> Iterator[KeptTable]:
    left = list(old.columns)
    for side in sources.sides:
        if names := [name for name in left if name in side.table]:
            yield KeptTable.of(side, names, transform.columns)
            left = [name for name in left if name not in names]
    if left:
        yield old.model_copy(update={"columns": tuple(left)})
