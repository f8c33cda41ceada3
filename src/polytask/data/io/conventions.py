"""How the training table spelt things. It is stored with the model, and every later table is read the same way."""

from typing import Self

from pydantic import Field

from polytask.core.rules import Rules
from polytask.core.settings import Record
from polytask.core.text import name_key
from polytask.data.spec import DateOrder, Decimal, Missing

FORMAT = 2


class Formats(Record):
    decimal: Decimal | None = None
    date_order: DateOrder | None = None


class Conventions(Formats):
    """`decimal` and `date_order` are the table's as a whole: for a column that neither `columns` nor its file settles.

    Format 1 stored only those two. Its models and runs keep the rules that they were made under: see `format1`.
    """

    format: int = 1
    rules: Rules = Rules()
    columns: dict[str, Formats] = Field(default_factory=dict)
    exact_names: tuple[str, ...] = ()  # folded names that two columns shared, as b and B do
    limits: tuple[str, ...] = ()  # the columns in which <0.5 is read as 0.5
    missing: tuple[str, ...] = ()  # values that stand for a missing one, in every column
    missing_by_column: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    @property
    def format1(self) -> bool:
        return self.format == 1

    def key(self, name: str) -> str:
        return name_key(name, self.exact_names)

    def reads_limits(self, name: str) -> bool:
        return self.key(name) in map(self.key, self.limits)

    def missing_in(self, name: str) -> tuple[str, ...]:
        own = (values for column, values in self.missing_by_column.items() if self.key(column) == self.key(name))
        return sum(own, self.missing)

    def with_missing(self, missing: Missing) -> Self:
        """With the values of `data.missing` added."""
        if not isinstance(missing, dict):
            return self.model_copy(update={"missing": self.missing + (missing or ())})
        added = {name: self.missing_by_column.get(name, ()) + values for name, values in missing.items()}
        return self.model_copy(update={"missing_by_column": self.missing_by_column | added})
