"""A loaded table: its columns by name, and SQL that reads each in a given role or says why it cannot."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from polytask.core.errors import PolytaskError, count, listing, suggest, warn
from polytask.core.settings import Record
from polytask.data.portable import fold
from polytask.data.reading.database import Database
from polytask.data.reading.profile import Evidence, Profile, Role
from polytask.data.reading.raw import named
from polytask.data.reading.sources import load, paths_in
from polytask.data.spec import DateOrder, Decimal, ReadOptions

NOUNS = {"numeric": "a number", "boolean": "yes or no", "date": "a date"}


class Conventions(Record):
    """How the training file spelt things. A later file too short to tell is read the same way."""

    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class Span(NamedTuple):
    """What a numeric column holds. All but `filled` are None if it is empty."""

    filled: int
    low: float
    high: float
    whole: bool


class Table:
    def __init__(self, db: Database, source: Any, options: ReadOptions, usual: Conventions | None = None) -> None:
        self.db, self.options, self.usual = db, options, usual or Conventions()
        self.title = listing(paths_in(source) or ["The frame"], 3)
        raw = load(db, source, options)
        self.relation, self.separator = raw.relation, raw.separator
        self.extended = self.relation  # with the columns that users' SQL computed
        self.names = named(raw.names, self.title)
        self._positions = {fold(name): index for index, name in enumerate(self.names)}
        self._types = {name: kind for name, kind, *_ in db.rows(f"DESCRIBE {self.relation}")}
        self._profiles: dict[str, Profile] = {}
        self._readings: dict[tuple[str, Role], str] = {}
        self.rows: int = db.rows(f"SELECT count(*) FROM {self.relation}")[0][0]
        if not self.rows:
            raise PolytaskError(f"{self.title} has a header but no rows. Export the table again.")

    def __contains__(self, name: str) -> bool:
        return fold(name) in self._positions

    def spelling(self, name: str) -> str:
        return self.names[self._positions[fold(name)]]

    def cell(self, name: str) -> str:
        """SQL for a column as it was loaded."""
        return f"c{self._positions[fold(name)]}"

    def profile(self, name: str) -> Profile | None:
        """None for a column that came with a type of its own."""
        cell = self.cell(name)
        if self._types[cell] == "VARCHAR" and cell not in self._profiles:
            self._profiles[cell] = Profile.of(self.db, self.relation, cell)
        return self._profiles.get(cell)

    def role(self, name: str) -> Role:
        """What the cells look like."""
        if profile := self.profile(name):
            return profile.role
        typed: dict[str, Role] = {"BOOLEAN": "boolean", "TIMESTAMP": "date"}
        return typed.get(self._types[self.cell(name)], "numeric")

    def read(self, name: str, role: Role, refusal: str | None = None) -> str:
        """SQL for a column in a role. Unreadable cells become missing with a warning, or raise `refusal`."""
        if role in ("categorical", "list"):
            return f"{self.cell(name)}::VARCHAR"
        if (key := (self.cell(name), role)) not in self._readings:
            self._readings[key] = self._reading(name, role)
            self._check(name, role, self._readings[key], refusal)
        return self._readings[key]

    def span(self, name: str) -> Span:
        return self._typed_spans.get(self.cell(name)) or self._spans([self.read(name, "numeric")])[0]

    @cached_property
    def _typed_spans(self) -> dict[str, Span]:
        """One pass for all the columns that came as numbers: a query each is slow on a wide table."""
        cells = [cell for cell, kind in self._types.items() if kind not in ("VARCHAR", "TIMESTAMP", "BOOLEAN")]
        return dict(zip(cells, self._spans([f"{cell}::DOUBLE" for cell in cells]), strict=True)) if cells else {}

    def _spans(self, numbers: Sequence[str]) -> list[Span]:
        totals = ", ".join(f"count({x}), min({x}), max({x}), bool_and({x} = floor({x}))" for x in numbers)
        row = self.db.rows(f"SELECT {totals} FROM {self.relation}")[0]
        return [Span(*row[at : at + 4]) for at in range(0, len(row), 4)]

    def conventions(self) -> Conventions:
        """What the columns read so far have shown."""
        decimal: Any = self._agreed(list(self._profiles.values()), "point", "comma", ".,")
        order: Any = self._agreed(list(self._profiles.values()), "dmy", "mdy", ("dmy", "mdy"))
        return Conventions(decimal=self.options.decimal or decimal, date_order=self.options.date_order or order)

    def _reading(self, name: str, role: Role) -> str:
        cell, profile = self.cell(name), self.profile(name)
        if role == "boolean":
            return f"as_boolean({cell}::VARCHAR)"
        if role == "date" and self._types[cell] == "TIMESTAMP":
            return cell
        if profile is None:
            number = f"try_cast({cell} AS DOUBLE)"
        elif role == "numeric" or profile.role == "numeric":
            number = f"as_{'point' if self._decimal(name, profile) == '.' else 'comma'}_number({cell})"
        else:
            return f"as_{self._date_order(name, profile)}_date({cell})"
        return number if role == "numeric" else f"number_as_date({number})"

    def _decimal(self, name: str, profile: Profile) -> str:
        evidence = profile.evidence("point", "comma")
        if settled := self.options.decimal or _settled(evidence, ".,"):
            return settled
        if agreed := self._agreed(self._all_profiles(), "point", "comma", ".,"):
            return agreed
        if self.separator != ";" and not any("," in value.text for value in profile.values):
            return "."
        return self._as_usual(name, evidence, self.usual.decimal, "data.decimal", "'.' or ',', the decimal mark")

    def _date_order(self, name: str, profile: Profile) -> str:
        evidence = profile.evidence("dmy", "mdy")
        if evidence.first and evidence.second and not self.options.date_order:
            raise PolytaskError(
                f"{self.title}: column {name!r} mixes day-first and month-first dates. Write them as 2024-01-31."
            )
        if settled := self.options.date_order or _settled(evidence, ("dmy", "mdy")):
            return settled
        if "." in str(evidence.doubtful)[:3]:  # nobody writes the month first with dots
            return "dmy"
        if agreed := self._agreed(self._all_profiles(), "dmy", "mdy", ("dmy", "mdy")):
            return agreed
        return self._as_usual(name, evidence, self.usual.date_order, "data.date_order", "dmy or mdy")

    def _all_profiles(self) -> list[Profile]:
        return [profile for name in self.names if (profile := self.profile(name))]

    @staticmethod
    def _agreed(profiles: Sequence[Profile], first: str, second: str, answers: Sequence[str]) -> str | None:
        """The convention that all columns with evidence show, if there is one."""
        found = [p.evidence(first, second) for p in profiles if p.role in ("numeric", "date")]
        shown = {_settled(evidence, answers) for evidence in found if evidence.first != evidence.second}
        return shown.pop() if len(shown) == 1 else None

    def _as_usual(self, name: str, evidence: Evidence, usual: str | None, key: str, choices: str) -> str:
        doubt = f"{self.title}: {evidence.doubtful!r} in column {name!r} can be read in two ways."
        if usual is None:
            raise PolytaskError(f"{doubt} Set {key} to {choices}.")
        warn(f"{doubt} Reading it as in training, with {key}={usual!r}.")
        return usual

    def _check(self, name: str, role: Role, reading: str, refusal: str | None) -> None:
        cell = self.cell(name)
        span = self._typed_spans.get(cell) if role == "numeric" else None
        if span and (not span.filled or math.isfinite(span.high - span.low)):
            return
        infinite = "isinf(x)" if role == "numeric" else "false"
        unread = "CASE WHEN x IS NULL THEN NOT is_missing(text) ELSE false END"
        cells = f"(SELECT row_number() OVER () AS row, {cell}::VARCHAR AS text, {reading} AS x FROM {self.relation})"
        totals = f"count(x), count(*) FILTER ({unread}), count(*) FILTER ({infinite})"
        good, bad, infinities = self.db.rows(f"SELECT {totals} FROM {cells}")[0]
        if not bad and not infinities:
            return
        row, text = self.db.rows(f"SELECT row, text FROM {cells} WHERE {infinite if infinities else unread} LIMIT 1")[0]
        where = f"{self.title}: column {name!r} has {text[:60]!r} in data row {row:,}"
        if infinities:
            raise PolytaskError(f"{where}, an infinite value. Replace it with a number, or leave the cell empty.")
        where += f", which is not {NOUNS[role]} ({count(bad, 'such cell')})."
        if refusal or bad > max(good, 1):
            raise PolytaskError(f"{where} {refusal or 'Check that this is the right column, and mend its cells.'}")
        warn(f"{where} Read as missing. If the column holds categories, train with data.categorical=[{name}].")


def _settled(evidence: Evidence, answers: Sequence[str]) -> str | None:
    if evidence.second > evidence.first:
        return answers[1]
    return answers[0] if evidence.first or evidence.doubtful is None else None


def find_column(tables: Sequence[Table], name: str, key: str) -> str:
    """The spelling that the first of `tables` to have it uses for the column that the setting `key` names."""
    for table in tables:
        if name in table:
            return table.spelling(name)
    names = {fold(each): each for table in reversed(tables) for each in table.names}
    hint = suggest(name, names.values())
    if len(names) == 1 or any(each.replace(".", "").isdigit() for each in names):
        hint += " If that is not the header, set data.csv.delim, data.csv.skip or data.csv.header."
    raise PolytaskError(f"{tables[0].title} has no column {name!r} ({key}). {hint}")
