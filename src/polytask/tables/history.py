"""Gives each row of a log a sequence: the items of its user's earlier rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from polytask.core.errors import PolytaskError, count
from polytask.core.settings import Record, checked
from polytask.core.text import id_key
from polytask.tables.cells import categories
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.database import database, in_chunks
from polytask.tables.io.expressions import condition
from polytask.tables.io.frames import library_of, takeable
from polytask.tables.io.raw import EVERY_COLUMN, Loading
from polytask.tables.io.table import Table, find_column
from polytask.tables.labels.reading import split_key
from polytask.tables.spec import LONGEST_SEQUENCE, ReadOptions

CHUNK_ITEMS = 4_000_000


class HistorySpec(Record):
    of: str
    by: str
    time: str
    name: str = Field(min_length=1)
    length: Annotated[int, Field(ge=1, le=LONGEST_SEQUENCE)] = 50
    where: str | None = None


def history(
    log: Any, *, of: str, by: str, time: str, name: str, length: int = 50, where: str | None = None, **reading: Any
) -> Any:
    """Adds to each row of a log the items of that user's earlier rows, for `data.sequences`.

    A row's own item is never among them, nor is that of any row with the same time.

    Args:
        log: A path, glob or folder, or a pandas, Polars or Arrow frame. Its rows may be in any order.
        of: The column of the items.
        by: The column of the users.
        time: A column of dates or numbers.
        name: What to call the new column.
        length: How many of the newest items to keep.
        where: SQL that says which rows count as events, such as `click = 1`. By default all do.
        **reading: How to read a file.

    Returns:
        The log's rows in their order, with a column of lists, oldest item first. A path gives a pandas frame.

    Example:
        ```python
        log = polytask.history(log, of="item", by="user", time="at", name="seen", where="click = 1")
        ```
    """
    spec = checked(HistorySpec, {"of": of, "by": by, "time": time, "name": name, "length": length, "where": where})
    library = library_of(log)
    with _opened(log, reading) as table:
        if library not in ("pandas", "polars"):
            result = pa.concat_tables(_with_sequences(table, spec))
            return result if library == "pyarrow" else result.to_pandas()
        sequences = pa.chunked_array(_Sequences(table, spec).chunks())
    if library == "polars":
        import polars

        return log.with_columns(polars.Series(name, sequences))
    return log.assign(**{name: sequences.to_numpy()})


def history_chunks(log: Any, spec: HistorySpec, reading: Mapping[str, Any]) -> Iterator[pa.Table]:
    """Yields what `history` gives, a chunk at a time."""
    with _opened(log, reading) as table:
        yield from _with_sequences(table, spec)


@contextmanager
def _opened(log: Any, reading: Mapping[str, Any]) -> Iterator[Table]:
    options = checked(ReadOptions, reading, "data")
    with database() as db:
        loading = Loading(db, options, every_row=True, keep=EVERY_COLUMN)
        table = Table(loading, log, Conventions().with_missing(options.missing))
        if not table.rows:
            raise PolytaskError(f"{table.title} has a header but no rows. Export the table again.")
        yield table


def _with_sequences(table: Table, spec: HistorySpec) -> Iterator[pa.Table]:
    sequences = _Sequences(table, spec)
    columns = [in_chunks(table.original(name), sequences.chunk_rows) for name in table.own_names]
    for chunk in sequences.chunks():
        yield pa.table([*(next(column).column(0) for column in columns), chunk], names=[*table.own_names, spec.name])


class _Sequences:
    """Sorts the events by user and time, so that a row's sequence is a slice of them."""

    def __init__(self, table: Table, spec: HistorySpec) -> None:
        if spec.name in table:
            raise PolytaskError(f"{table.title} has a column {spec.name!r} already. Choose another `name`.")
        of, by, time = (find_column([table], getattr(spec, key), f"`{key}`") for key in ("of", "by", "time"))
        is_date = table.cell_type(time) == "time"
        refusal = "Write `where` as SQL that is true or false."
        holds = "true" if spec.where is None else condition(table, spec.where, "`where`", refusal)
        cells = [
            table.read(by, "text"),
            split_key(table, time, "time", is_date),
            f"{table.cell(of)} IS NOT NULL AND coalesce({holds}, false)",
        ]
        user_cells, time_cells, is_event = table.db.arrow(f"SELECT {', '.join(cells)} FROM {table.extended}").columns
        users, times = categories(user_cells, id_key)[1], time_cells.to_numpy()
        if lacking := int(np.count_nonzero(np.isnan(times) & (users >= 0))):
            raise PolytaskError(f"Column {time!r} has no time in {count(lacking, 'row')}. Fill or remove them.")

        rest = _nanoseconds(table, time) if is_date else _lost_in_rounding(table, time)
        order = np.lexsort((rest, times, users))
        counts = is_event.to_numpy()[order] & (users[order] >= 0)
        before = counts.cumsum() - counts  # the events in all the sorted rows before this one
        starts_user = np.diff(users[order], prepend=-2) != 0
        starts_time = (
            starts_user | (np.diff(times[order], prepend=np.nan) != 0) | (np.diff(rest[order], prepend=0) != 0)
        )
        first, end = (np.maximum.accumulate(before * starts) for starts in (starts_user, starts_time))
        self.ends, self.lengths = np.empty((2, table.rows), np.int64)
        self.ends[order], self.lengths[order] = end, np.minimum(end - first, spec.length)
        self.items = _plain(takeable(table.original(of).read_all().column(0).combine_chunks()).take(order[counts]))
        self.chunk_rows = CHUNK_ITEMS // max(spec.length, 16)

    def chunks(self) -> Iterator[pa.Array]:
        for start in range(0, len(self.ends), self.chunk_rows):
            ends, lengths = (numbers[start : start + self.chunk_rows] for numbers in (self.ends, self.lengths))
            offsets = np.append(0, lengths.cumsum())
            events = np.arange(offsets[-1]) + np.repeat(ends - offsets[1:], lengths)
            yield pa.ListArray.from_arrays(offsets.astype(np.int32), self.items.take(events))


def _lost_in_rounding(table: Table, time: str) -> np.ndarray:
    """Returns what each number has beyond the 53 bits of a float, as a count of nanoseconds since 1970 does."""
    rounded = table.read(time, "number")
    exact = f"TRY_CAST({table.cell(time)} AS DECIMAL(38, 12))"
    lost = f"({exact} - TRY_CAST({rounded} AS DECIMAL(38, 12)))::DOUBLE"
    query = f"SELECT CASE WHEN abs({lost}) <= 1e-15 * abs({rounded}) THEN {lost} ELSE 0 END FROM {table.extended}"
    return np.asarray(table.db.column(query).to_numpy())


def _nanoseconds(table: Table, time: str) -> np.ndarray:
    """Returns what each date has beyond its microsecond, where the database ends."""
    cells = table.original(time).read_all().column(0)
    if pa.types.is_timestamp(cells.type) and cells.type.unit == "ns":
        return np.asarray(cells.cast(pa.int64()).fill_null(0).to_numpy() % 1000)
    digits = rf"regexp_extract({table.read(time, 'text')}, ':\d\d[.,]\d{{6}}(\d+)', 1)"
    query = f"SELECT coalesce(TRY_CAST('0.' || {digits} AS DOUBLE), 0) FROM {table.extended}"
    return np.asarray(table.db.column(query).to_numpy())


def _plain(items: pa.Array) -> pa.Array:
    """Restores the whole numbers that pandas made floats of for a gap in their column."""
    is_whole = pa.types.is_floating(items.type) and not (items.to_numpy() % 1).any()
    return items.cast(pa.int64()) if is_whole and np.abs(items.to_numpy()).max(initial=0) < 2**53 else items
