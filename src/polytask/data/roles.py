"""Which columns are inputs, and in which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polytask.core.errors import PolytaskError, warn
from polytask.data.cells import spellings
from polytask.data.io.formats import DECIMAL
from polytask.data.io.profile import CLEAN_SHARE, Profile, Role
from polytask.data.io.raw import exact_names_in
from polytask.data.io.table import Table, find_column
from polytask.data.labels.reading import columns_of
from polytask.data.portable import LIMIT_SIGNS, category_key, fold, name_key
from polytask.data.spec import TableSpec

CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|ids|code|zip|zipcode|postcode|key)$)|[a-z](Id|ID)$|(编号|编码)$")
ID_ROWS = 20  # with fewer rows, all values may differ by chance
RECENT_SERIAL_DATES = (36526, 51136)  # 2000 to 2040, as a spreadsheet counts days


@dataclass(frozen=True)
class Column:
    name: str
    role: Role
    forced: bool
    optional: bool = False  # some training file lacks it
    verbatim: bool = False
    separator: str = "|"
    printed: bool = False
    codes: bool | None = None  # None: as the training rows show


def assign_roles(tables: Sequence[Table], spec: TableSpec) -> tuple[list[Column], dict[str, str]]:
    """The input columns in the order of their names (pixels in that of the file), and why each other column is left out."""
    left_out = _never_inputs(tables, spec)
    forced = _forced_roles(tables, spec, left_out)
    verbatim = {find_column(tables, name, "data.verbatim") for name in spec.verbatim}
    for name in verbatim - left_out.keys():
        forced.setdefault(name, "categorical")
    if spec.split.by == "group" and spec.split.column:
        name = find_column(tables, spec.split.column, "data.split.column")
        if name not in forced:
            left_out.setdefault(name, "splits the rows, so no test value is known")
    if spec.image:
        return [Column(name, "numeric", True) for name in tables[0].names if name not in left_out], left_out
    exact_names = exact_names_in(table.names for table in tables)
    names = {name_key(name, exact_names): name for table in reversed(tables) for name in table.names}
    columns = []
    for name in sorted(names.values(), key=lambda name: (fold(name), name)):
        if name in left_out:
            continue
        having = [table for table in tables if name in table]
        role = forced.get(name) or _infer(having[0], name)
        if role is None:
            left_out[name] = "row id"
            continue
        profile = having[0].profile(name) if role == "list" else None
        column = Column(
            name,
            role,
            forced=name in forced,
            optional=len(having) < len(tables),
            verbatim=name in verbatim,
            separator=profile.separator if profile else "|",
            printed=not spec.format1,
            codes=False if spec.format1 else None,
        )
        columns.append(column)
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
    if table.declared(name) == "categorical":
        return "categorical"
    role, profile = table.role(name), table.profile(name)
    if profile and not table.format1:
        _refuse_if_misread(table, name, profile)
    if role == "categorical" and profile:
        _warn_if_partly_numbers(name, profile)
    if role != "numeric":
        return role
    if profile and _holds_codes(name, profile):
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


def _holds_codes(name: str, profile: Profile) -> bool:
    """Whether text that reads as numbers is a code, going by the column's name."""
    if CODE_NAME.search(name) and all(text.isalnum() for text in profile.texts):
        return True
    fractions = [text for text in profile.texts if re.fullmatch(r"\d+\.\d+", text)]
    look_alikes = [] if profile.format1 else spellings(fractions, category_key)
    if look_alikes and not CODE_NAME.search(name):
        warn(
            f"Column {name!r} is read as numbers, so {' and '.join(map(repr, look_alikes[0][:4]))} are one. "
            f"If they are codes, data.categorical=[{name}] keeps them apart."
        )
    return bool(look_alikes and CODE_NAME.search(name))


def _refuse_if_misread(table: Table, name: str, profile: Profile) -> None:
    if table.declared(name) == "vector" or (profile.role == "list" and profile.holds_vectors):
        raise PolytaskError(
            f"Column {name!r} holds vectors of numbers, which are not supported as one input. Give each number a "
            f"column, or leave it out with data.drop=[{name}]. If the numbers are categories, set data.lists=[{name}]."
        )
    with_comma = [value.text for value in profile.values if value.comma is not None and value.point is None]
    could_be_lists = with_comma and all(re.fullmatch(r"\d+,\d+", text) for text in with_comma)
    if profile.role == "numeric" and could_be_lists and table.options.decimal != "," and _uses_points(table, name):
        raise PolytaskError(
            f"{table.title}: {with_comma[0]!r} in column {name!r} is a list, or a number with a decimal comma where "
            f"other numbers have a point. Say which: data.lists=[{name}] or data.numeric=[{name}]."
        )


def _uses_points(table: Table, but: str) -> bool:
    def has_points(name: str) -> bool:
        profile = table.profile(name)
        return DECIMAL.shown_by(profile) == "." if profile else table.span(name).whole is False

    others = (name for name in table.names if name != but and table.role(name) == "numeric")
    return table.options.decimal == "." or any(map(has_points, others))


def _warn_if_partly_numbers(name: str, profile: Profile) -> None:
    share = profile.share("point", "comma")
    limits = sum(value.rows for value in profile.limits) / max(sum(value.rows for value in profile.values), 1)
    if limits and share and share + limits >= CLEAN_SHARE:
        warn(
            f"Column {name!r} holds numbers, and in {limits:.0%} of its cells only a limit, such as "
            f"{profile.limits[0].text!r}. Read as categories; data.numeric=[{name}] reads it as numbers, with {profile.limits[0].text!r} "
            f"as {profile.limits[0].text.lstrip(LIMIT_SIGNS)}."
        )
    elif 0.5 <= share < 1:
        example = next(value.text for value in profile.values if value.point is None and value.comma is None)
        warn(
            f"Column {name!r} is {share:.0%} numbers, beside text such as {example[:40]!r}. Read as categories; "
            f"data.numeric=[{name}] reads the numbers and takes the rest as missing."
        )
