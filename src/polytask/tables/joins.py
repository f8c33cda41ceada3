"""Stores the side tables that a model keeps, and joins them, or fresher ones, to new rows."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from polytask.columns.base import Role, role_named
from polytask.core.errors import PolytaskError, listing, warn
from polytask.core.files import atomic, damaged
from polytask.core.settings import Record, as_list, checked
from polytask.core.text import Lookup
from polytask.pretrained.pictures import path_in
from polytask.tables.cells import real_lists
from polytask.tables.io.containers import FLOAT_LIST
from polytask.tables.io.conventions import Conventions
from polytask.tables.io.joining import Side, joined
from polytask.tables.io.loading import paths_in
from polytask.tables.io.raw import Loading
from polytask.tables.io.table import Table
from polytask.tables.spec import JoinSpec

FOLDER = "joins"
KEPT_TITLE = "The model's side table"


class KeptTable(Record):
    """Holds the columns of a side table that a model uses, already parsed, as a Parquet file."""

    key: str
    columns: tuple[str, ...]
    cased: bool = False  # its keys are ids such as aB3, which another case does not match
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    parquet: bytes = Field(default=b"", exclude=True, repr=False)

    @classmethod
    def of(cls, side: Side, names: Sequence[str], roles: Mapping[str, str]) -> "KeptTable":
        """Keeps the columns `names`. `roles` has those of the model's inputs."""
        table, key = side.table, side.table.read(side.key, "text")
        own = {name: role_named(roles[name]) for name in names if name in roles}
        cells = [_cell_to_keep(table, name, own.get(name)) for name in names]
        rows = table.db.arrow(f"SELECT {key}, {', '.join(cells)} FROM {table.relation} WHERE {key} IS NOT NULL")
        columns = dict(zip([side.key, *names], rows.columns, strict=True))
        for name in (name for name, role in own.items() if role.takes_files):
            columns[name] = _absolute_paths(columns[name], table.folder)
        pq.write_table(pa.table(columns), file := pa.BufferOutputStream())
        parquet = file.getvalue().to_pybytes()
        cased, sha256 = side.is_cased(rows.column(0).to_pylist()), hashlib.sha256(parquet).hexdigest()
        return cls(key=side.key, columns=tuple(names), cased=cased, sha256=sha256, parquet=parquet)

    @cached_property
    def rows(self) -> pa.Table:
        return pq.read_table(pa.BufferReader(self.parquet))

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup.of_names(self.rows.column(0).to_pylist(), self.cased)

    def positions_of(self, keys: Sequence[str | None]) -> np.ndarray:
        """Returns each key's row, or -1."""
        return np.array([self._lookup.slot(key) - 1 for key in keys], np.int64)

    def side_for(self, table: Table, loading: Loading) -> Side:
        """Loads only the rows that `table` asks for, so that millions of users do not slow a prediction down."""
        asked = table.db.column(f"SELECT DISTINCT {table.read(self.key, 'text')} FROM {table.relation}")
        positions = np.unique(self.positions_of(asked.to_pylist()))
        rows = self.rows.take(positions[positions >= 0])
        side = Side.read(loading, rows, self.key, table.conventions, title=KEPT_TITLE)
        return side._replace(matching=self._lookup.key)

    def _path(self, folder: Path) -> Path:
        return folder / FOLDER / f"{self.sha256[:16]}.parquet"

    def write(self, folder: Path) -> None:
        with atomic(self._path(folder)) as scratch:
            scratch.write_bytes(self.parquet)

    def read(self, folder: Path) -> "KeptTable":
        """Returns a copy with its rows, which the JSON that describes it lacks."""
        try:
            parquet = self._path(folder).read_bytes()
            if hashlib.sha256(parquet).hexdigest() != self.sha256:
                raise ValueError("its checksum is not the stored one")
        except (OSError, ValueError) as error:
            raise damaged(self._path(folder), error) from None
        return self.model_copy(update={"parquet": parquet})


def _cell_to_keep(table: Table, name: str, role: Role | None) -> str:
    if role is None:
        return table.read(name, table.cell_type(name))
    cell, sql_type = table.loaded(name)
    if role.takes_files and sql_type == "BLOB":
        return cell
    if (lists := real_lists(table, name, role)) and role.item_type == "number" and FLOAT_LIST.fullmatch(sql_type):
        return f"list_transform({lists}, lambda x: nullif(x, 'nan'))"  # which an export's JSON could not hold
    return lists or table.read(name, role.cell_type)


def _absolute_paths(cells: pa.ChunkedArray, folder: Path) -> pa.Array:
    paths = ((cell, path_in(cell) if cell else None) for cell in cells.to_pylist())
    return pa.array([str(folder / path) if path else cell for cell, path in paths], cells.type)


def frame_key(position: int) -> str:
    """Returns the key under which a side table that is a frame travels among a run's frames."""
    return f"join.{position}"


def without_frames(entries: Any) -> tuple[list[Any], dict[str, Any]]:
    """Splits `join=` of a Python call into a setting and the frames that stood in it for paths."""
    settings, frames = [], {}
    for position, entry in enumerate(as_list(entries)):
        if isinstance(entry, Mapping) and entry.get("path") is not None and paths_in(entry["path"]) is None:
            frames[frame_key(position)] = entry["path"]
            entry = {**entry, "path": []}
        settings.append(entry)
    return settings, frames


def read_sides(
    loading: Loading, specs: Sequence[JoinSpec], frames: Mapping[str, Any], conventions: Conventions
) -> list[Side]:
    sides = []
    for position, spec in enumerate(specs):
        if (source := frames.get(frame_key(position), spec.path or None)) is None:
            raise PolytaskError(f"The join by {spec.key!r} has no table. Give it a `path`, or pass its frame again.")
        sides.append(Side.read(loading, source, spec.key, conventions, "" if spec.path else f"The frame of {spec.key}"))
    return sides


def given_sides(loading: Loading, entries: Any, conventions: Conventions) -> list[Side]:
    """Loads the side tables of `join=`, as a model's methods take it."""
    settings, frames = without_frames(entries)
    return read_sides(loading, [checked(JoinSpec, entry, "data.join") for entry in settings], frames, conventions)


def warn_of_shared_names(tables: Iterable[Table], sides: Sequence[Side]) -> None:
    earlier = list(tables)
    for side in sides:
        if shared := [name for name in side.columns if any(name in table for table in earlier)]:
            warn(
                f"{side.table.title} has {listing(map(repr, shared), 5)}, as an earlier table does, whose cells are used. "
                "To use both, rename one."
            )
        earlier.append(side.table)


def with_sides(table: Table, sides: Sequence[Side]) -> Table:
    """Joins the side tables in their order, so that a key may come from an earlier one."""
    for side in sides:
        table = joined(table, side, side.columns)
    return table


def with_kept(table: Table, loading: Loading, kept: Sequence[KeptTable], fresh: Sequence[Side] = ()) -> Table:
    """Joins the `kept` tables. A column comes from `table`, else from a `fresh` one, else from the model.

    It stays away where `table` lacks the key.
    """
    for stored in kept:
        for side in fresh:
            table = joined(table, side, side.columns) if side.key in table else table
        if stored.key in table and not all(name in table for name in stored.columns):
            table = joined(table, stored.side_for(table, loading), stored.columns)
    return table


def require_replacing(fresh: Sequence[Side], kept: Sequence[KeptTable]) -> None:
    """Raises for a fresh side table that would change nothing."""
    for side in fresh:
        if not kept:
            raise PolytaskError("This model was trained without data.join. Remove `join`, and join the tables first.")
        same_key = [
            stored for stored in kept if stored.key in side.table and side.table.spelling(stored.key) == side.key
        ]
        if not any(name in side.table for stored in same_key for name in stored.columns):
            known = "; ".join(f"by {stored.key!r}, {listing(map(repr, stored.columns), 3)}" for stored in kept)
            raise PolytaskError(
                f"{side.table.title} has no column that the model looks up by {side.key!r}. It looks up: {known}."
            )
