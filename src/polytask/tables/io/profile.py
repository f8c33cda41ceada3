"""Judges what the text in a column looks like, by its commonest values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from polytask.columns.encoding import CellType
from polytask.core.rules import Rules
from polytask.core.spellings import look_alike_codes, means_yes_and_no
from polytask.core.text import DATA_URI, LIMIT_SIGNS
from polytask.tables.io.database import Database
from polytask.tables.io.layout import is_number

SAMPLE = 2_000
AT_ONCE = 8  # columns in a query, whose readings take longer to plan than to run
CLEAN_SHARE = 0.9  # of the cells must read as numbers or dates for the rest to count as dirt
FEW_VALUES = 10  # as few as this, such as "30 days" and "60 days", or 1, 2 and >2, are categories
FEW_WORDS = 5  # among numbers, such as ND and "not measured"
NUMBERS_PER_WORD = 20  # distinct ones; with fewer, the words are categories as the numbers are
MAY_BE_A_DATE = re.compile(r"\D{0,30}\d+\D.*\d")


class Value(NamedTuple):
    text: str
    rows: int
    flag: bool | None
    point: float | None  # the number, if "." is the decimal mark
    comma: float | None
    dmy: int | None  # the time, if the day comes first
    mdy: int | None
    seconds: float | None


@dataclass(frozen=True)
class Evidence:
    """Counts the rows that only one of two conventions can read, and has a value that they read differently."""

    first: int
    second: int
    doubtful: str | None


@dataclass(frozen=True)
class Profile:
    values: list[Value]
    rules: Rules
    _evidence: dict[tuple[str, str], Evidence] = field(default_factory=dict, init=False, compare=False)

    @classmethod
    def of_fractions(cls, example: str, rules: Rules) -> "Profile":
        """Stands for a column of plain numerals by one cell, such as 0.25, which only a decimal point reads."""
        return cls([Value(example, 1, None, float(example), None, None, None, None)], rules)

    @property
    def texts(self) -> list[str]:
        return [value.text for value in self.values]

    def share(self, *readings: str) -> float:
        """Returns the share of rows that any of the named readings understands."""
        read = [value for value in self.values if any(getattr(value, name) is not None for name in readings)]
        return self._share_of(read)

    def _share_of(self, values: list[Value]) -> float:
        return sum(value.rows for value in values) / max(sum(value.rows for value in self.values), 1)

    def evidence(self, first: str, second: str) -> Evidence:
        if (first, second) not in self._evidence:
            self._evidence[first, second] = self._compared(first, second)
        return self._evidence[first, second]

    def _compared(self, first: str, second: str) -> Evidence:
        only_first, only_second, doubtful = 0, 0, None
        for value in self.values:
            as_first, as_second = getattr(value, first), getattr(value, second)
            if as_second is None:
                only_first += value.rows * (as_first is not None)
            elif as_first is None:
                only_second += value.rows
            elif as_first != as_second:
                doubtful = doubtful or value.text
        return Evidence(only_first, only_second, doubtful)

    @cached_property
    def cell_type(self) -> CellType:
        has_limits = self.rules.numbers_among_text and self.limits
        if has_limits and len(self.values) <= FEW_VALUES:
            return "text"
        if (
            self.share("point", "comma") + (self._share_of(self.limits) if has_limits else 0) >= CLEAN_SHARE
            or self.words
        ):
            return "text" if self._holds_padded_codes() else "number"
        if self.share("seconds") >= CLEAN_SHARE and len(self.values) > FEW_VALUES:
            return "number"
        if self.share("flag") == 1 and (not self.rules.reads_as_trained or means_yes_and_no(self.texts)):
            return "flag"
        if self.share("dmy", "mdy") >= CLEAN_SHARE:
            return "time"
        return "text"

    @cached_property
    def words(self) -> list[str]:
        """Returns the few texts, such as ND or 100+, that stand in for a number in a column of many different ones."""
        limits = set(self.limits)
        unread = (value for value in self.values if value.point is None and value.comma is None)
        words = [value.text for value in unread if value not in limits]
        are_few = len(words) <= FEW_WORDS and len(self.values) > NUMBERS_PER_WORD * len(words)
        are_words = all(re.fullmatch(r"\D+|\d+\+", word) for word in words)
        return words if self.rules.numbers_among_text and are_few and are_words else []

    @cached_property
    def limits(self) -> list[Value]:
        """Returns the values such as <0.5, which say only that a number lies past a limit."""
        signed = (value for value in self.values if value.text[0] in LIMIT_SIGNS)
        return [value for value in signed if is_number(value.text.lstrip(LIMIT_SIGNS))]

    def _holds_padded_codes(self) -> bool:
        if not any(re.fullmatch(r"0\d+", text) for text in self.texts):
            return False
        return all(text.isalnum() for text in self.texts) or bool(
            self.rules.keeps_spellings and look_alike_codes(self.texts)
        )


def profiles(db: Database, columns: Sequence[tuple[str, str]], rules: Rules) -> list[Profile]:
    """Profiles columns, each given as SQL for its cells and for its rows."""
    values: list[list[Value]] = [[] for _ in columns]
    times = ["epoch(as_dmy_date(v))", "epoch(as_mdy_date(v))", "as_seconds(v)" if rules.keeps_types else "NULL"]
    readings = ["as_boolean(v)", "as_point_number(v)", "as_comma_number(v)"]
    readings += [f"CASE WHEN try_cast(v AS DOUBLE) IS NULL THEN {time} END" for time in times]
    for start in range(0, len(columns), AT_ONCE):
        counted = " UNION ALL ".join(
            _commonest(place, *column) for place, column in enumerate(columns[start : start + AT_ONCE], start)
        )
        query = f"SELECT place, v, n, {', '.join(readings)} FROM ({counted}) WHERE NOT is_missing(v)"
        for place, *row in db.rows(f"{query} ORDER BY place, n DESC, hash(v)"):
            values[place].append(Value(*row))
    return [Profile(own, rules) for own in (_with_worded_dates(db, values) if rules.dates_in_words else values)]


def _commonest(place: int, cell: str, relation: str) -> str:
    text = f"CASE WHEN starts_with({cell}, '{DATA_URI}') THEN left({cell}, 1000) ELSE {cell} END"  # not whole files
    return (
        f"(SELECT {place} AS place, {text} AS v, count(*) AS n FROM {relation} "
        f"GROUP BY v HAVING v IS NOT NULL ORDER BY n DESC, hash(v) LIMIT {SAMPLE})"
    )


def _with_worded_dates(db: Database, columns: list[list[Value]]) -> list[list[Value]]:
    """Tries the unread values as dates in words. That query is slow to plan, and few tables need it."""
    values = chain.from_iterable(columns)
    unread = {value.text for value in values if value.dmy is None and value.mdy is None and value.point is None}
    if not (texts := [text for text in unread if len(text) < 100 and MAY_BE_A_DATE.match(text)]):
        return columns
    times = "epoch(as_worded_dmy_date(v)), epoch(as_worded_mdy_date(v))"
    rows = db.rows(f"SELECT v, {times} FROM (SELECT unnest(?) AS v)", texts)
    found = {text: {"dmy": dmy, "mdy": mdy} for text, dmy, mdy in rows}
    return [[value._replace(**found[value.text]) if value.text in found else value for value in own] for own in columns]
