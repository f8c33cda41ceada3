"""The third step of `prepare`: finds which columns are inputs, gives each its role, and parses its cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from polytask.columns.base import Role, role_named, roles_by_precedence
from polytask.columns.known import KNOWN, is_known_label
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.core.text import fold, name_key
from polytask.pretrained.settings import Backbones
from polytask.tables.cells import comparable, select_columns
from polytask.tables.inputs.column import TableColumn
from polytask.tables.io.expressions import columns_of
from polytask.tables.io.raw import exact_names_in
from polytask.tables.io.table import Table, find_column
from polytask.tables.sources import Sources, label_columns
from polytask.tables.spec import TableSpec


@dataclass(frozen=True)
class InputColumn:
    name: str
    role: str
    forced: bool  # the user named its role
    fields: dict[str, Any] = field(default_factory=dict)  # that all its features have

    def unfitted_features(self) -> list[Feature]:
        return [
            Feature(column=self.name, role=self.role, part=part, input=input_name).replace(**self.fields)
            for part, input_name in role_named(self.role).parts.items()
        ]


class TypedInputs(NamedTuple):
    typed: str  # has the columns of `roles` as x0, x1, ..., in all rows
    relation: str  # the same with a single value in each cell, by which rows are compared
    roles: dict[str, str]
    columns: Sequence[InputColumn] = ()  # those that are yet to be fitted
    left_out: Mapping[str, str] = {}  # by column, why it is no input

    @property
    def cells(self) -> dict[str, str]:
        """Maps each column to its name in both relations."""
        return {name: f"x{at}" for at, name in enumerate(self.roles)}

    @property
    def cells_beside_labels(self) -> dict[str, str]:
        return {name: cell for name, cell in self.cells.items() if not is_known_label(self.roles[name])}


def parse_inputs(sources: Sources, of_tasks: Sequence[Feature]) -> TypedInputs:
    """Gives each column its role, or the one that it has in the model that exists, and parses its cells."""
    tasks_roles = {feature.column: feature.role for feature in of_tasks}
    exposures = [feature.column for feature in of_tasks if feature.input != KNOWN]
    if base := sources.base:
        roles = base.transform.idle_columns | base.transform.columns | tasks_roles
        return TypedInputs(typed := f"({select_all(sources, roles)})", _comparable(sources, typed), roles)
    columns, left_out = _assign_roles(sources.training, sources.spec, exposures)
    roles = {column.name: column.role for column in columns} | tasks_roles
    left_out = {name: reason for name, reason in left_out.items() if name not in tasks_roles}
    typed = sources.db.create("TABLE", select_all(sources, roles))
    return TypedInputs(typed, _comparable(sources, typed), roles, columns, left_out)


def _comparable(sources: Sources, typed: str) -> str:
    cells = {cell: comparable(cell, sql_type) for cell, sql_type in sources.db.types_in(f"FROM {typed}").items()}
    changed = ", ".join(f"{sql} AS {cell}" for cell, sql in cells.items() if sql != cell)
    return f"(SELECT * REPLACE ({changed}) FROM {typed})" if changed else typed


def select_all(sources: Sources, roles: Mapping[str, str]) -> str:
    """Returns SQL for those columns in the rows of all files, each typed for its role."""
    tables = [source.table for source in sources.all]
    selected = zip(select_columns(tables, roles), tables, strict=True)
    return " UNION ALL ".join(f"SELECT {cells or 1} FROM {table.relation}" for cells, table in selected)


def _assign_roles(
    tables: Sequence[Table], spec: TableSpec, exposures: Collection[str]
) -> tuple[list[InputColumn], dict[str, str]]:
    """Returns the input columns, and why each other column is left out.

    They are in the order of their names, and pixels in that of the file.
    """
    roles = roles_by_precedence()
    dropped = {find_column(tables, name, "data.drop"): "data.drop" for name in spec.drop}
    left_out = dropped | columns_of_tasks(tables, spec) | dict.fromkeys(exposures, "exposure")
    forced = _forced_roles(tables, spec, roles, left_out, exposures)
    verbatim = {find_column(tables, name, "data.verbatim") for name in spec.verbatim}
    for name in verbatim - left_out.keys():
        forced.setdefault(name, "categorical")
    of_sequences = _sequence_fields(tables, spec)
    for name, fields in of_sequences.items():
        like = fields["like"]
        if like in left_out or forced.setdefault(like, "categorical") != "categorical":
            raise PolytaskError(
                f"The sequence {name!r} is like {like!r}, which is no categorical input ({left_out.get(like) or forced[like]}). "
                "Name the column of the items in `like`."
            )
    if spec.split.by_cluster and spec.split.column:
        name = find_column(tables, spec.split.column, "data.split.column")
        if name not in forced:
            left_out.setdefault(name, "splits the rows, so no test value is known")
    for name in _columns_in_where(tables, spec) - forced.keys() if spec.rules.where_is_no_input else ():
        left_out.setdefault(name, "in `where`, so it may tell the label")
    time_column = None  # it may look like a row counter, but no test row can be told by it
    if spec.split.by == "time" and spec.split.column and spec.rules.keeps_ranks:
        time_column = find_column(tables, spec.split.column, "data.split.column")
    backbones = spec.backbones or Backbones()
    if unused := next((role for role in backbones.changed if role not in forced.values()), None):
        raise PolytaskError(
            f"encoder.{unused} is set, and no column has that role. Name one: data.{roles[unused].key}=[column]."
        )
    of_backbones = {name: roles[name].backbone_fields(backbones, spec.rules) for name in sorted(set(forced.values()))}
    if spec.image:
        return [InputColumn(name, "numeric", forced=True) for name in tables[0].names if name not in left_out], left_out
    exact_names = exact_names_in(table.names for table in tables)
    names = {name_key(name, exact_names): name for table in reversed(tables) for name in table.names}
    columns, spoken_for = [], {*left_out, *forced}
    for name in sorted(set(names.values()) - left_out.keys(), key=lambda name: (fold(name), name)):
        having = [table for table in tables if name in table]
        column = TableColumn(having[0], name)
        if name not in forced and (reason := column.why_no_input(spoken_for)):
            left_out[name] = reason
            continue
        role_name = forced.get(name) or next(candidate for candidate, role in roles.items() if role.recognises(column))
        role = roles[role_name]
        if name not in forced:
            if name != time_column and (reason := role.why_useless(column)):
                left_out[name] = reason
                continue
            if role.cell_type == "text" and not role.takes_lists:
                column.warn_if_partly_numbers()
        fields = {"optional": len(having) < len(tables), "verbatim": name in verbatim} | role.fields_for(column)
        fields |= of_backbones.get(role_name, {}) | of_sequences.get(name, {})
        columns.append(InputColumn(name, role_name, name in forced, fields))
    return columns, left_out


def _columns_in_where(tables: Sequence[Table], spec: TableSpec) -> set[str]:
    conditions = {task.name: task.where for task in spec.all_tasks if task.where}
    return {name for task, text in conditions.items() for name in columns_of(tables, text, f"`where` of task {task!r}")}


def _sequence_fields(tables: Sequence[Table], spec: TableSpec) -> dict[str, dict[str, Any]]:
    """Returns by column the fields of its feature that an entry of `data.sequences` sets."""
    return {
        find_column(tables, sequence.column, "data.sequences"): {
            "like": find_column(tables, sequence.like, "`like` of data.sequences"),
            "items": sequence.length,
            "fitted": {"pooling": sequence.pooling},
        }
        for sequence in spec.sequences
    }


def columns_of_tasks(tables: Sequence[Table], spec: TableSpec) -> dict[str, str]:
    """Returns the labels, the weights and the task column, each with what it is."""
    left_out = {}
    for task in spec.all_tasks:
        if task.weight:
            left_out[find_column(tables, task.weight, f"`weight` of task {task.name!r}")] = "weight"
        left_out.update(dict.fromkeys(label_columns(tables, task), "label"))
    if spec.task_column:
        left_out[find_column(tables, spec.task_column, "data.task_column")] = "task column"
    return left_out


def _forced_roles(
    tables: Sequence[Table],
    spec: TableSpec,
    roles: Mapping[str, Role],
    left_out: Mapping[str, str],
    exposures: Collection[str],
) -> dict[str, str]:
    """Returns each column's role, where `data.roles` or a role's own key such as `data.dates` gives it."""
    named = [("roles", column, role) for column, role in (spec.roles or {}).items()]
    for role in sorted(roles):
        if key := roles[role].key:
            named += [(key, column, role) for column in spec.columns_under(key)]
    forced: dict[str, str] = {}
    for key, column, role in named:
        name = find_column(tables, column, f"data.{key}")
        if forced.setdefault(name, role) != role:
            raise PolytaskError(f"Column {name!r} is listed as both {forced[name]} and {role}. Keep one.")
        if roles[role].is_covariate and not roles[role].parts:
            raise PolytaskError(f"No column can have the role {role}. For free text, use data.text=[{name}].")
        if name in exposures or not roles[role].parts:
            raise PolytaskError(
                f"Column {name!r} is in data.{key}, and an exposure is never an input. "
                f"Name it only in its task: {{name: ..., kind: count, exposure: {name}}}."
            )
        if left_out.get(name) == "label":
            raise PolytaskError(
                f"Column {name!r} is a label, and data.{key} is for inputs. "
                f"Set the task's kind instead: data.tasks=[{{name: {name}, kind: multiclass}}] (or regression)."
            )
    return forced
