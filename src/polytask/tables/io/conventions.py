"""Records how the training table spelt things, so that every later table is read in the same way."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from polytask.core.rules import Rules
from polytask.core.settings import Record
from polytask.core.text import name_key
from polytask.tables.spec import DateOrder, Decimal, Missing


class Formats(Record):
    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class Conventions(Formats):
    """Its own `decimal` and `date_order` serve a column that neither `columns` nor its file settles."""

    rules: Rules = Rules()
    columns: dict[str, Formats] = Field(default_factory=dict)
    exact_names: tuple[str, ...] = ()  # folded names that two columns shared, as b and B do
    limits: tuple[str, ...] = ()  # the columns in which <0.5 is read as 0.5, without `numbers_among_text`
    labels: tuple[str, ...] = ()  # the columns of labels and weights, in which no word stands in for a number
    header_rows: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by column, its units and the like
    fields: dict[str, str] = Field(default_factory=dict)  # each column that was a field of an object, and that object
    words: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by column, texts that stood in for a number
    missing: tuple[str, ...] = ()  # values that stand for a missing one, in every column
    missing_by_column: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    def key(self, name: str) -> str:
        return name_key(name, self.exact_names)

    def reads_limits(self, name: str) -> bool:
        if self.rules.numbers_among_text:
            return self.rules.reads_bounds or not self.is_label(name)
        return self.key(name) in map(self.key, self.limits)

    def words_in(self, name: str) -> tuple[str, ...]:
        return () if self.is_label(name) else self.words.get(self.key(name), ())

    def is_label(self, name: str) -> bool:
        return self.key(name) in map(self.key, self.labels)

    def with_labels(self, names: Iterable[str]) -> Self:
        return self.model_copy(update={"labels": tuple(dict.fromkeys([*self.labels, *names]))})

    def missing_in(self, name: str) -> tuple[str, ...]:
        own = (values for column, values in self.missing_by_column.items() if self.key(column) == self.key(name))
        return sum(own, self.missing)

    def with_missing(self, missing: Missing) -> Self:
        """Returns a copy with the values of `data.missing` added."""
        if not isinstance(missing, dict):
            return self.model_copy(update={"missing": self.missing + (missing or ())})
        added = {name: self.missing_by_column.get(name, ()) + values for name, values in missing.items()}
        return self.model_copy(update={"missing_by_column": self.missing_by_column | added})
