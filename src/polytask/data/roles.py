"""Which columns are inputs, and in which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polytask.core.errors import PolytaskError, warn
from polytask.data.labels import columns_of
from polytask.data.portable import fold
from polytask.data.reading.profile import Role
from polytask.data.reading.table import Table, find_column
from polytask.data.spec import TableSpec

CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|ids|code|zip|zipcode|postcode|key)$)|[a-z](Id|ID)$|(编号|编码)$")
ID_ROWS = 20  # with fewer rows, all values may differ by chance
RECENT_SERIAL_DATES = (36526, 51136)  # 2000 to 2040, as a spreadsheet counts days


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    forced: bool
    optional: bool  # some training file lacks it
    verbatim: bool
    separator: str


def assign_roles(tables: Sequence[Table], spec: TableSpec) -> tuple[list[Column], dict[str, str]]:
    """The input columns in the order of their names (pixels in that of the file), and why each other column is left out."""
    left_out = _never_inputs(tables, spec)
    forced = _forced_roles(tables, spec, left_out)
    verbatim = {find_column(tables, name, "data.verbatim") for name in spec.verbatim}
    for name in verbatim:
        forced.setdefault(name, "categorical")
    if spec.split.by == "group" and spec.split.column:
        name = find_column(tables, spec.split.column, "data.split.column")
        if name not in forced:
            left_out.setdefault(name, "splits the rows, so no test value is known")
    if spec.image:
        return [
            Column(name, "numeric", True, False, False, "|") for name in tables[0].names if name not in left_out
        ], left_out
    columns = []
    names = {fold(name): name for table in reversed(tables) for name in table.names}
    for name in (names[key] for key in sorted(names) if names[key] not in left_out):
        having = [table for table in tables if name in table]
        role = forced.get(name) or _infer(having[0], name)
        if role is None:
            left_out[name] = "row id"
        else:
            profile = having[0].profile(name) if role == "list" else None
            separator = profile.separator if profile else "|"
            columns.append(Column(name, role, name in forced, len(having) < len(tables), name in verbatim, separator))
    return columns, left_out


def _never_inputs(tables: Sequence[Table], spec: TableSpec) -> dict[str, str]:
    left_out = {find_column(tables, name, "data.drop"): "data.drop" for name in spec.drop}
    for task in spec.all_tasks:
        if task.weight:
            left_out[find_column(tables, task.weight, f"`weight` of task {task.name!r}")] = "weight"
        left_out.update(dict.fromkeys(columns_of(tables, task.label, f"the label of task {task.name!r}"), "label"))
    if spec.task_column:
        left_out[find_column(tables, spec.task_column, "data.task_column")] = "task column"
    return left_out


def _forced_roles(tables: Sequence[Table], spec: TableSpec, left_out: Mapping[str, str]) -> dict[str, Role]:
    keys: dict[str, Role] = {
        "categorical": "categorical",
        "numeric": "numeric",
        "dates": "date",
        "lists": "list",
    }
    forced: dict[str, Role] = {}
    for key, role in keys.items():
        for name in (find_column(tables, each, f"data.{key}") for each in getattr(spec, key)):
            if forced.setdefault(name, role) != role:
                raise PolytaskError(f"Column {name!r} is listed as both {forced[name]} and {role}. Keep one.")
            if left_out.get(name) == "label":
                raise PolytaskError(
                    f"Column {name!r} is a label, and data.{key} is for inputs. "
                    f"Set the task's kind instead: data.tasks=[{{name: {name}, kind: multiclass}}] (or regression)."
                )
    return forced


def _infer(table: Table, name: str) -> Role | None:
    """The column's role, or None for a row counter."""
    role, profile = table.role(name), table.profile(name)
    if role == "categorical" and profile and 0.5 <= (share := profile.share("point", "comma")) < 1:
        example = next(value.text for value in profile.values if value.point is None and value.comma is None)
        warn(
            f"Column {name!r} is {share:.0%} numbers, beside text such as {example[:40]!r}. Read as categories; "
            f"data.numeric=[{name}] reads the numbers and takes the rest as missing."
        )
    if role != "numeric":
        return role
    if profile and CODE_NAME.search(name) and all(value.text.isalnum() for value in profile.values):
        return "categorical"
    number = table.read(name, "numeric")
    filled, low, high, whole = table.span(name)
    if not whole:
        return "numeric"
    if (low, high) == (0, 1):
        return "boolean"
    if CODE_NAME.search(name):
        return "categorical"
    if RECENT_SERIAL_DATES[0] <= low < high <= RECENT_SERIAL_DATES[1]:
        warn(f"Column {name!r} is read as numbers, but may hold a spreadsheet's dates. If so, set data.dates=[{name}].")
    dense = filled >= ID_ROWS and filled <= high - low + 1 <= 1.5 * filled
    counts = dense and table.db.rows(f"SELECT count(DISTINCT {number}) FROM {table.relation}")[0][0] == filled
    return None if counts else "numeric"
