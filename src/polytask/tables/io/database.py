"""Opens a private DuckDB that reaches no network, spills to a scratch folder and knows how cells are spelt."""

import errno
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import resources
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from polytask.core.errors import PolytaskError, first_line
from polytask.core.scratch import no_room, scratch_folder
from polytask.core.text import FALSE, MISSING, TRUE

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
NAMED_MONTHS = ("%d/%b/%y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y")
WEEKDAYS = (  # in English and German
    "(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|mo|di|mi|do|fr|sa|so|(mon|diens|donners|frei|sams|sonn)tag|mittwoch"
)

# Labels, inputs and predictions are matched by position. DuckDB keeps the order of rows except through a join, and
# its optimiser makes joins of its own (out of `x IN (...)`, for one). So only these rewrites are let through.
# `common_subexpressions` keeps the order too, but its time grows with the square of the columns.
ORDER_KEEPING = (
    *("expression_rewriter", "common_aggregate", "unused_columns", "column_lifetime"),
    *("filter_pushdown", "limit_pushdown", "top_n", "statistics_propagation", "compressed_materialization"),
)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def stacked(relation: str, cells: Sequence[str]) -> str:
    """Returns SQL for those columns, one under the other: each value `x`, and its column's `place` among them."""
    named = ", ".join(f'{cell} AS "{place}"' for place, cell in enumerate(cells))
    return f"(SELECT {named} FROM {relation}) UNPIVOT INCLUDE NULLS (x FOR place IN (COLUMNS(*)))"


def _formats(*days: str) -> str:
    return sql_list(day + clock for clock in CLOCKS for day in (*days, *NAMED_MONTHS))


class Database:
    """Spills to disk past half of the machine's memory or, if `frugal`, past what its threads need."""

    def __init__(self, scratch: Path, frugal: bool) -> None:
        self.scratch, self.frugal, self._columns = scratch, frugal, 0
        self._numbers = itertools.count()
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
        }
        self.connection = duckdb.connect(config=config)
        limit, self._threads = self.row("SELECT current_setting('memory_limit'), current_setting('threads')")
        amount, unit = limit.split()
        self.machine_memory = float(amount) * 1024 ** "bKMGTP".index(unit[0]) / 0.8  # as a container or SLURM allows
        self.make_room(1)
        self.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        others = [name for (name,) in self.rows("FROM duckdb_optimizers()") if name not in ORDER_KEEPING]
        self.execute(f"SET disabled_optimizers = {literal(','.join(others))}")
        macros = resources.files(__package__).joinpath("cells.sql").read_text("utf-8")
        for name, value in {
            "TRUE": sql_list(TRUE),
            "FALSE": sql_list(FALSE),
            "MISSING": sql_list((*MISSING, "none")),
            "WEEKDAYS": WEEKDAYS,
            "DMY": _formats("%d/%m/%y", "%d/%m/%Y"),
            "MDY": _formats("%m/%d/%y", "%m/%d/%Y"),
        }.items():
            macros = macros.replace(f"@{name}", value)
        self.execute(macros)

    def make_room(self, columns: int) -> None:
        """Raises the memory limit, since each thread holds a block of every column of a table that it fills."""
        if columns > self._columns:
            self._columns = columns
            needed = (128 + self._threads * (128 + 2 * columns)) * 2**20
            limit = needed if self.frugal else max(needed, self.machine_memory / 2)
            self.execute(f"SET memory_limit = '{int(min(limit, 0.8 * self.machine_memory))}B'")

    def execute(self, sql: str, *parameters: Any) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(sql, parameters or None)

    def rows(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.execute(sql, *parameters).fetchall()

    def row(self, sql: str, *parameters: Any) -> tuple[Any, ...]:
        return self.rows(sql, *parameters)[0]

    def value(self, sql: str, *parameters: Any) -> Any:
        return self.row(sql, *parameters)[0]

    def column(self, sql: str) -> pa.ChunkedArray:
        return self.arrow(sql).column(0)

    def types_in(self, relation: str) -> dict[str, str]:
        """Returns the SQL type of each of a relation's columns, by name."""
        return {name: sql_type for name, sql_type, *_ in self.rows(f"DESCRIBE {relation}")}

    def arrow(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def chunks(self, sql: str, rows: int, aside: bool = False) -> Iterator[pa.RecordBatch]:
        """Streams a result in order, exactly `rows` at a time until the last chunk.

        No other query may run until it ends, unless it is `aside`, which sees only tables.
        """
        with self.connection.cursor() if aside else nullcontext(self.connection) as connection:
            yield from in_chunks(connection.sql(sql).to_arrow_reader(rows), rows)

    def reader(self, sql: str) -> pa.RecordBatchReader:
        """Streams a result in order while other queries run. It sees only tables and views of files."""
        return self.connection.cursor().sql(sql).to_arrow_reader(100_000)

    def fresh_name(self) -> str:
        return f"t{next(self._numbers)}"

    def register(self, table: pa.Table) -> str:
        self.connection.register(name := self.fresh_name(), table)
        return name

    def create(self, kind: str, sql: str, *parameters: Any) -> str:
        """Makes a TABLE or a VIEW, and returns its name."""
        self.execute(f"CREATE {kind} {(name := self.fresh_name())} AS {sql}", *parameters)
        return name


def in_chunks(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Batches of any size as ones of exactly `rows`, until the last."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        while sum(map(len, waiting)) >= rows:
            joined = pa.concat_batches(waiting) if len(waiting) > 1 else waiting[0]
            waiting = [joined.slice(rows)] if len(joined) > rows else []
            yield joined.slice(0, rows)
    if sum(map(len, waiting)):
        yield pa.concat_batches(waiting)


def _is_out_of_room(error: BaseException) -> bool:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return is_full or isinstance(error, duckdb.OutOfMemoryException)


def unreadable(title: object, error: BaseException) -> PolytaskError:
    """Turns a reader's error into ours. DuckDB raises the same class for a bad file as for a full disk."""
    if _is_out_of_room(error):
        return no_room(error)
    aside = " If the disk is full, set TMPDIR to a larger one." if isinstance(error, duckdb.IOException) else ""
    return PolytaskError(f"Cannot read {title}: {first_line(error)}. Check the file, or export it again.{aside}")


@contextmanager
def database(frugal: bool = False) -> Iterator[Database]:
    with scratch_folder() as scratch:
        opened = Database(scratch, frugal)
        try:
            yield opened
        except (duckdb.Error, OSError) as error:
            # A Parquet file is read only when its cells are needed.
            if _is_out_of_room(error) or isinstance(error, duckdb.IOException):
                raise unreadable("the table", error) from None
            raise
        finally:
            opened.connection.close()
