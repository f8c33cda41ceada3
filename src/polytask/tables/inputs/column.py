"""Shows the roles a column of the training table, when they are asked whether they recognise it."""

import re
from collections.abc import Container
from functools import cached_property

from polytask.columns.encoding import CellType
from polytask.columns.fitting import Span
from polytask.core.errors import PolytaskError, warn
from polytask.core.spellings import spellings
from polytask.core.text import category_key
from polytask.tables.io.formats import DECIMAL
from polytask.tables.io.profile import Profile
from polytask.tables.io.table import Table

CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|ids|code|zip|zipcode|postcode|key)$)|[a-z](Id|ID)$|(编号|编码)$")
INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")  # as pandas calls one that had no name
RESET_INDEX_NAME = re.compile(r"index|level_0")
MANY_ROWS = 20  # among which one filled cell teaches nothing
IN_ORDER = 0.8  # of the steps from row to row, which go one way; half do in shuffled numbers


class TableColumn:
    """Implements `polytask.columns.Column`."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table.holder(name), name
        self.rules, self._joined = table.conventions.rules, table

    @property
    def declared(self) -> str | None:
        return self.table.declared(self.name)

    @cached_property
    def texts(self) -> list[str]:
        return self.table.texts(self.name)

    @cached_property
    def span(self) -> Span:
        return self.table.span(self.name)

    def distinct_numbers(self) -> int:
        number = self.table.read(self.name, "number")
        return int(self.table.db.value(f"SELECT count(DISTINCT {number}) FROM {self.table.relation}"))

    def follows_rows(self) -> bool:
        db, number = self.table.db, self.table.read(self.name, "number")
        if db.value(f"SELECT count({number}) - count(DISTINCT {number}) FROM {self._joined.relation}"):
            return False
        numbers = db.column(f"SELECT {number} FROM {self.table.relation}").drop_null().to_numpy()
        rising = float((numbers[1:] > numbers[:-1]).mean())
        return max(rising, 1 - rising) >= IN_ORDER

    @cached_property
    def cell_type(self) -> CellType:
        if self.declared:
            return "text"
        if (looks_like := self.table.cell_type(self.name)) != "number":
            return looks_like
        if profile := self.table.profile(self.name):
            _refuse_commas_among_points(self.table, self.name, profile)
            if _holds_codes(self.name, profile):
                return "text"
        if not self.span.whole:
            return "number"
        if (self.span.low, self.span.high) == (0, 1):
            return "flag"
        return "text" if CODE_NAME.search(self.name) else "number"

    def why_no_input(self, spoken_for: Container[str]) -> str | None:
        """Returns why the file itself shows that it is no input. `spoken_for` has the columns that the settings use."""
        fields = self.table.raw.fields
        if self.name in fields.values():
            return "its fields are columns"
        parent = fields.get(self.name)
        while parent is not None and parent not in spoken_for:
            parent = fields.get(parent)
        if parent is not None:
            return f"a field of {parent}"
        if self.rules.lone_cells_left_out and self._has_one_cell():
            return "filled in one row"
        return "pandas index" if self.rules.whole_headers and self._is_index() else None

    def _has_one_cell(self) -> bool:
        table, name = self.table, self.name
        if (profile := table.profile(name)) is None:
            is_lone = (span := table.typed_spans.get(table.cell(name))) is not None and span.filled == 1
        else:  # whose values leave out NA and the like
            count = f"SELECT count({table.cell(name)}) FROM {table.relation}"
            may_be_lone = len(profile.values) == 1 and (profile.cell_type != "number" or self.span.filled == 1)
            is_lone = may_be_lone and table.db.value(count) == 1
        return is_lone and table.rows >= MANY_ROWS

    def _is_index(self) -> bool:
        """Tells whether it is a frame's index. Text that repeats is an input, even without a name."""
        is_unnamed = self.name in self.table.raw.unnamed or bool(INDEX_NAME.fullmatch(self.name))
        if not is_unnamed and not RESET_INDEX_NAME.fullmatch(self.name):
            return False
        query = f"SELECT count(DISTINCT {self.table.cell(self.name)}) FROM {self.table.relation}"
        is_distinct = self.table.db.value(query) == self.table.rows
        is_whole = self.table.cell_type(self.name) == "number" and self.span.whole
        return bool(is_whole or is_distinct if is_unnamed else is_whole and is_distinct)

    def warn_if_partly_numbers(self) -> None:
        """Warns of a column that is read as categories, though nobody asked for that and most of it is numbers."""
        profile = None if self.declared else self.table.profile(self.name)
        if profile and profile.cell_type == "text":
            _warn_if_partly_numbers(self.name, profile)


def _holds_codes(name: str, profile: Profile) -> bool:
    """Tells whether text that reads as numbers is a code, going by the column's name."""
    if CODE_NAME.search(name) and all(text.isalnum() for text in profile.texts):
        return True
    fractions = [text for text in profile.texts if re.fullmatch(r"\d+\.\d+", text)]
    look_alikes = spellings(fractions, category_key) if profile.rules.keeps_spellings else []
    if look_alikes and not CODE_NAME.search(name):
        warn(
            f"Column {name!r} is read as numbers, so {' and '.join(map(repr, look_alikes[0][:4]))} are one. "
            f"If they are codes, data.categorical=[{name}] keeps them apart."
        )
    return bool(look_alikes and CODE_NAME.search(name))


def _refuse_commas_among_points(table: Table, name: str, profile: Profile) -> None:
    with_comma = [value.text for value in profile.values if value.comma is not None and value.point is None]
    could_be_lists = with_comma and all(re.fullmatch(r"\d+,\d+", text) for text in with_comma)
    if table.rules.reads_as_trained and could_be_lists and table.options.decimal != "," and _uses_points(table, name):
        raise PolytaskError(
            f"{table.title}: {with_comma[0]!r} in column {name!r} is a list, or a number with a decimal comma where "
            f"other numbers have a point. Say which: data.lists=[{name}] or data.numeric=[{name}]."
        )


def _uses_points(table: Table, but: str) -> bool:
    def has_points(name: str) -> bool:
        profile = table.profile(name)
        return DECIMAL.shown_by(profile) == "." if profile else table.span(name).whole is False

    others = (name for name in table.names if name != but and table.cell_type(name) == "number")
    return table.options.decimal == "." or any(map(has_points, others))


def _warn_if_partly_numbers(name: str, profile: Profile) -> None:
    share = profile.share("point", "comma")
    if 0.5 <= share < 1:
        example = next(value.text for value in profile.values if value.point is None and value.comma is None)
        warn(
            f"Column {name!r} is {share:.0%} numbers, beside text such as {example[:40]!r}. Read as categories; "
            f"data.numeric=[{name}] reads the numbers and takes the rest as missing."
        )
