"""Checks a request's rows. It is stricter than `predict`, which takes an unreadable cell for a missing one."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from polytask.columns.base import role_named
from polytask.columns.known import KNOWN
from polytask.core.errors import PolytaskError, suggest
from polytask.core.nesting import with_fields
from polytask.core.text import DATA_URI
from polytask.serving.bodies import Row
from polytask.tables.io.table import Table
from polytask.tables.transform import Transform

SCALARS = {type(None), bool, int, float, str}


class RowChecker:
    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.roles = {name: role_named(role) for name, role in transform.columns.items()}
        names = [*self.roles, *transform.key_columns]
        self._names, self._labels = set(names), {feature.column for feature in transform.of(KNOWN)}
        self._by_key = {transform.conventions.key(name): name for name in names}
        self._lacking = lru_cache(64)(lambda names: transform.lacking_columns(transform.names_after_joins(names)))

    def checked(self, rows: list[Row], context: Row) -> list[Row]:
        """Returns the model's columns of each row, under the model's names."""
        own = [self.own_cells(row, f"data row {at + 1}") for at, row in enumerate(rows)]
        given = frozenset[str]().union(*own)
        own = [dict.fromkeys(given & self._labels) | row for row in own] if given & self._labels else own
        if both := given & context.keys():
            raise PolytaskError(f"The context and the candidates both have {min(both)!r}. Remove one.")
        lacking = self._lacking(given.union(context))
        for at, row in enumerate(own):
            if lacking or len(row) < len(given):
                name = (lacking or sorted(given - row.keys()))[0]
                hint = suggest(name, rows[at].keys() - self._names)
                fix = (
                    hint.replace("Did you mean", "Is it called") if hint.startswith("Did") else "Add it; null will do."
                )
                raise PolytaskError(f"Column {name!r}, data row {at + 1}: the row lacks it. {fix}")
        return own

    def own_cells(self, row: Row, where: str) -> Row:
        own: Row = {}
        for given, cell in self._with_fields(row).items():
            name = given if given in self._names else self._by_key.get(self.transform.conventions.key(given))
            if name in own:
                raise PolytaskError(f"Column {name!r}, {where}: the row has it twice. Keep one spelling.")
            if name:
                own[name] = self._cell(cell, name, where)
        return own

    def _with_fields(self, row: Row) -> Row:
        """Spreads objects into their fields. An object may be null, and otherwise must have every field."""
        row = with_fields(row)
        if fields := self.transform.conventions.fields:
            key = self.transform.conventions.key
            given = {key(name): cell for name, cell in row.items()}
            for field, parent in fields.items():
                if key(field) not in given and given.get(key(parent), "") is None:
                    row[field] = given[key(field)] = None
        return row

    def _cell(self, cell: Any, name: str, where: str) -> Any:
        role = self.roles.get(name)
        if role and role.takes_files and cell is not None:
            if type(cell) is not str:
                raise PolytaskError(f"Column {name!r}, {where}: a file must come as base64 text.")
            return cell if not cell or cell.startswith(DATA_URI) else f"{DATA_URI};base64,{cell}"  # so never a path
        takes_lists = role and role.takes_lists
        if type(cell) in SCALARS or (takes_lists and type(cell) is list and set(map(type, cell)) <= SCALARS):
            return cell
        expected = "a list of numbers or texts" if takes_lists else "one number, text, truth value or null"
        raise PolytaskError(f"Column {name!r}, {where}: the cell must be {expected}.")

    def require_readable(self, table: Table, names: Iterable[str]) -> None:
        """Refuses unreadable cells in rows that are not plain, such as those with numbers as text."""
        for name in filter(self.roles.__contains__, names):
            table.holder(name).title = "The request"
            table.read(name, self.roles[name].cell_type, refusal="Mend the cell, or send null.")
