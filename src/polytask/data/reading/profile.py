"""What the text in a column looks like, judged on its commonest values."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from polytask.data.portable import ITEM_SEPARATOR, list_items
from polytask.data.reading.database import Database

Role = Literal["numeric", "boolean", "date", "categorical", "list"]
SAMPLE = 2_000
CLEAN_SHARE = 0.9  # of the cells must read as numbers or dates for the rest to count as dirt


class Value(NamedTuple):
    text: str
    rows: int
    boolean: bool | None
    point: float | None  # the number, if "." is the decimal mark
    comma: float | None
    dmy: int | None  # the time, if the day comes first
    mdy: int | None


@dataclass(frozen=True)
class Evidence:
    """Rows that only one of two conventions can read, and a value that they read differently."""

    first: int
    second: int
    doubtful: str | None


@dataclass(frozen=True)
class Profile:
    values: list[Value]

    @classmethod
    def of(cls, db: Database, relation: str, cell: str) -> "Profile":
        common = (
            f"SELECT {cell} AS v, count(*) AS n FROM {relation} WHERE {cell} IS NOT NULL "
            f"GROUP BY v ORDER BY n DESC, hash(v) LIMIT {SAMPLE}"
        )
        readings = "as_boolean(v), as_point_number(v), as_comma_number(v), epoch(as_dmy_date(v)), epoch(as_mdy_date(v))"
        return cls([Value(*row) for row in db.rows(f"SELECT v, n, {readings} FROM ({common}) WHERE NOT is_missing(v)")])

    def share(self, *readings: str) -> float:
        """The share of rows that any of the named readings understands."""
        read = sum(v.rows for v in self.values if any(getattr(v, name) is not None for name in readings))
        return read / max(sum(value.rows for value in self.values), 1)

    def evidence(self, first: str, second: str) -> Evidence:
        pairs = [(getattr(value, first), getattr(value, second), value) for value in self.values]
        return Evidence(
            sum(value.rows for one, other, value in pairs if one is not None and other is None),
            sum(value.rows for one, other, value in pairs if one is None and other is not None),
            next((value.text for one, other, value in pairs if None not in (one, other) and one != other), None),
        )

    @property
    def role(self) -> Role:
        if self.share("point", "comma") >= CLEAN_SHARE:
            padded = any(re.fullmatch(r"0\d+", value.text) for value in self.values)
            return "categorical" if padded and all(value.text.isalnum() for value in self.values) else "numeric"
        if self.share("boolean") == 1:
            return "boolean"
        if self.share("dmy", "mdy") >= CLEAN_SHARE:
            return "date"
        return "list" if self._holds_lists() else "categorical"

    @property
    def separator(self) -> str:
        """What parts the items, if this is a column of lists."""
        return next((mark for mark in "|;," if any(mark in value.text for value in self.values)), "|")

    def _holds_lists(self) -> bool:
        texts = [value.text for value in self.values]
        if texts and all(ITEM_SEPARATOR in text or text[0] + text[-1] == "[]" for text in texts):
            return True
        lists = [list_items(text, self.separator) for text in texts]
        items = {item for each in lists for item in each}
        if self.separator == ",":  # "Portland, OR" always has two parts; a list does not
            return len(items) < len(texts) / 2 and len({len(each) for each in lists}) > 2
        return len(items) <= len(texts) and any(len(each) > 1 for each in lists)
